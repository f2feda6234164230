"""Write a file completely or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_PARTIAL = ".wrender-partial-"


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, and move it onto `path` if the block succeeds.

    It lies in a folder of its own, which also catches the temporary files that a library puts beside it.
    """
    path = Path(path)
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder, not a file")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.TemporaryDirectory(prefix=_PARTIAL, dir=path.parent) as folder:
            temporary = Path(folder, f"file{path.suffix}")
            temporary.touch()
            mode = temporary.stat().st_mode  # What the umask allows; safetensors would make the file private.
            yield temporary
            temporary.chmod(mode)
            with temporary.open("rb+") as file:
                os.fsync(file.fileno())
            temporary.replace(path)
    except OSError as error:
        if error.errno is None or (error.filename is not None and _PARTIAL not in str(error.filename)):
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None  # Names the file that the user knows.


def remove_partial(folder: Path) -> None:
    """Remove what killed processes left of their writes to this folder. Nothing else may be writing to it."""
    for path in folder.glob(f"{_PARTIAL}*"):
        shutil.rmtree(path)
