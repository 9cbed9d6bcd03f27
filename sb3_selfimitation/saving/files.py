"""Files: written whole or not at all, and stamped with a format version.

A model's file is SB3's zip with two more members: the version, and a pickle of builtins and NumPy arrays.
"""

import io
import os
import pickle
import shutil
import uuid
import zipfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import cloudpickle
from stable_baselines3.common.utils import get_system_info

from sb3_selfimitation.saving import bytecode
from sb3_selfimitation.saving.migrations import MIGRATIONS

FORMAT_VERSION = 3
_VERSION_MEMBER, _STATE_MEMBER = "self_imitation_format", "self_imitation.pkl"

type Location = str | os.PathLike | io.BufferedIOBase


@contextmanager
def atomic_write(path: Location) -> Iterator[Any]:
    """A file that replaces ``path`` only once it is complete. Like SB3, it adds a missing ``.zip`` and missing folders."""
    if not isinstance(path, str | os.PathLike):
        memory = io.BytesIO()
        yield memory
        path.write(memory.getbuffer())
        return
    target = Path(path)
    target = (target if target.suffix and not target.is_dir() else Path(f"{target}.zip")).resolve()
    if target.exists():  # a rename would replace even a file that may not be written
        target.open("ab").close()
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("w+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, temporary)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def append_state(file: IO[bytes], kind: str, state: dict[str, Any]) -> None:
    """Add our members to the zip in ``file``, which may also be empty.

    :param kind: The class that can load it
    """
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr(_VERSION_MEMBER, str(FORMAT_VERSION))
        if bytecode.SYSTEM_MEMBER not in archive.namelist():
            archive.writestr(bytecode.SYSTEM_MEMBER, get_system_info(print_info=False)[1])
        with archive.open(_STATE_MEMBER, "w", force_zip64=True) as member:
            cloudpickle.dump({"kind": kind, "state": state}, member, protocol=5)


def locate(path: Location) -> Any:
    """The file that ``path`` means, which may lack its ``.zip``. The Zoo keeps a folder of the bare name beside it."""
    if not isinstance(path, str | os.PathLike):
        return path
    return Path(path if os.path.isfile(path) or Path(path).suffix == ".zip" else f"{os.fspath(path)}.zip")


def read_state(path: Location, kind: str, given: Collection[str]) -> dict[str, Any] | None:
    """The state that ``append_state`` wrote, in the current format, or None for a zip from stock SB3.

    :param given: The arguments that the caller replaces
    """
    try:
        with zipfile.ZipFile(locate(path)) as archive:
            if _VERSION_MEMBER not in archive.namelist():
                return None
            version = int(archive.read(_VERSION_MEMBER))
            if version > FORMAT_VERSION:
                raise ValueError(
                    f"{path} has format version {version}, from a newer sb3-selfimitation. "
                    f"This one reads up to version {FORMAT_VERSION}: upgrade it."
                )
            pickled = archive.read(_STATE_MEMBER)
            is_foreign = bytecode.is_foreign(pickled, archive)
            saved = bytecode.loads_without_functions(pickled) if is_foreign else pickle.loads(pickled)
    except zipfile.BadZipFile as error:
        raise ValueError(f"{path} is cut off or damaged, or wasn't a zip-file ({error})") from error
    if saved["kind"] != kind:
        raise ValueError(f"{path} was saved by {saved['kind']}, so load it with that class, not with {kind}")
    if is_foreign:  # a callback's schedule is the only function in a state
        bytecode.require_again({"imitation_coef"}, given, path)
    state = saved["state"]
    for older in range(version, FORMAT_VERSION):
        state = MIGRATIONS[older](kind, state)
    return state
