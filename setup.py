"""What pyproject.toml cannot say: ship the Zoo's YAML files, and the start-up files that register with the Zoo."""

from pathlib import Path

from setuptools import find_packages, setup
from setuptools.command.build_py import build_py


class BuildWithStartupFiles(build_py):
    def run(self) -> None:
        super().run()
        # An editable install drops data_files and ignores build_lib.
        target = self.get_finalized_command("install").install_lib if self.editable_mode else self.build_lib
        self.mkpath(target)
        for source in Path("startup").iterdir():
            self.copy_file(str(source), str(Path(target, source.name)))


setup(
    packages=[*find_packages(include=["sb3_selfimitation*"]), "sb3_selfimitation.hyperparams"],
    package_dir={"sb3_selfimitation.hyperparams": "hyperparams"},
    package_data={"sb3_selfimitation": ["py.typed"], "sb3_selfimitation.hyperparams": ["*.yml"]},
    py_modules=["_sb3_selfimitation_hook"],
    cmdclass={"build_py": BuildWithStartupFiles},
)
