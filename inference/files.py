"""Writing a file so that it is either whole or as it was."""

import os
import platform
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil


def writable_path(path: str | os.PathLike[str]) -> Path:
    """Return the file that `path` stands for, or say why there can be none."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {os.fspath(path)!r}: there is no folder {str(target.parent)!r}")
    if target.is_dir():
        raise IsADirectoryError(f"cannot write {os.fspath(path)!r}: it is a folder")
    return target


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path to write, which then takes the place of `path` in one step, with its permissions."""
    target = writable_path(path)
    prefix = "." + uuid.uuid5(uuid.NAMESPACE_URL, f"{platform.node()}/{target.name!a}").hex
    for other in target.parent.glob(f"{prefix}.[0-9]*.*.tmp"):
        if not psutil.pid_exists(int(other.name.split(".")[2])):  # its writer, on this machine, was killed
            other.unlink(missing_ok=True)
    temporary = target.with_name(f"{prefix}.{os.getpid()}.{uuid.uuid4().hex}.tmp")
    try:
        temporary.touch(0o600 if target.exists() else 0o666, exist_ok=False)
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        with suppress(FileNotFoundError, PermissionError):  # a new file, or a disk without modes
            shutil.copymode(target, temporary)
            if hasattr(os, "chown"):
                os.chown(temporary, -1, target.stat().st_gid)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
