"""Writing a file so that it is either whole or as it was."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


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
    """Yield a temporary path to write, which then takes the place of `path` in one step."""
    target = writable_path(path)
    prefix = f".{uuid.uuid5(uuid.NAMESPACE_URL, target.name).hex}"
    for stale in target.parent.glob(f"{prefix}.*.tmp"):  # left by a process that was killed while writing
        stale.unlink(missing_ok=True)
    temporary = target.with_name(f"{prefix}.{uuid.uuid4().hex}.tmp")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
