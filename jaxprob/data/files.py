"""Replacing a file whole, or not at all."""

import os
import tempfile
from pathlib import Path


def replace_file(path: str | os.PathLike, contents: bytes) -> None:
    target = need_folder(path)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".saving") as folder:
        with open(draft := Path(folder, "draft"), "wb") as file:
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)


def need_folder(path: str | os.PathLike) -> Path:
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {target.parent} to write {target.name} in.")
    return target
