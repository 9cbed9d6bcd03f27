"""Functions in a file that another version of Python wrote.

A lambda, a closure or a class from the main script is saved as bytecode. Another Python would crash on it.
"""

import base64
import dis
import io
import json
import pickle
import pickletools
import re
import sys
import zipfile
from collections.abc import Collection
from itertools import dropwhile
from typing import Any

SYSTEM_MEMBER = "system_info.txt"  # SB3's name
_CODE = "CodeType"  # cloudpickle's name


def _opens_like_our_functions(pickled: bytes) -> bool:
    """Tells this Python from the others that wrote format 1, by the number and the length of the RESUME instruction."""
    values = dropwhile(lambda value: value != _CODE, (value for _, value, _ in pickletools.genops(pickled)))
    theirs = next(value for value in values if isinstance(value, bytes))[::2]
    ours, start = (lambda: None).__code__.co_code[::2], theirs.find(dis.opmap["RESUME"])
    return start >= 0 and (theirs[start + 1] == dis.opmap["CACHE"]) == (ours[1] == dis.opmap["CACHE"])


def is_foreign(pickled: bytes, archive: zipfile.ZipFile) -> bool:
    """Whether a pickle from ``archive`` holds bytecode that this Python cannot run."""
    if _CODE.encode() not in pickled:
        return False
    if SYSTEM_MEMBER not in archive.namelist():  # a callback in format 1
        return not _opens_like_our_functions(pickled)
    return not re.search(
        rf"Python: {sys.version_info.major}\.{sys.version_info.minor}\b", archive.read(SYSTEM_MEMBER).decode()
    )


def foreign_attributes(archive: zipfile.ZipFile) -> set[str]:
    """The attributes of an SB3 model that hold such bytecode."""
    return {
        name
        for name, value in json.loads(archive.read("data")).items()
        if isinstance(value, dict) and is_foreign(base64.b64decode(value.get(":serialized:", "")), archive)
    }


def require_again(names: set[str], given: Collection[str], path: Any) -> None:
    if missing := sorted(names.difference(given)):
        raise ValueError(
            f"{path} was saved by another version of Python, whose functions this one cannot run. "
            f"Give them again, and the rest loads as it was: load(..., {', '.join(f'{name}=...' for name in missing)})"
        )


class _Skipping(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("cloudpickle") and name in ("_builtin_type", "_make_function", "_function_setstate"):
            return lambda *_: lambda *_: None
        return super().find_class(module, name)


def loads_without_functions(pickled: bytes) -> Any:
    """Unpickle, with a function that does nothing in place of each that was saved as bytecode."""
    return _Skipping(io.BytesIO(pickled)).load()
