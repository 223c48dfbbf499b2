"""Temporary folders. On Windows a file cannot be removed or renamed while a session or a tensor maps it."""

import atexit
import gc
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def scratch_folder(parent: Path | None = None) -> Iterator[Path]:
    """Unlike a TemporaryDirectory, it hides no error behind one of its own, and a forked child leaves it."""
    folder = Path(tempfile.mkdtemp(prefix=".onnxnorm-" if parent else "onnxnorm-", dir=parent))
    try:
        yield folder
    finally:
        remove(folder)
        if folder.exists():
            release_files()
            remove(folder)
        if folder.exists():
            atexit.register(remove, folder)


def release_files() -> None:
    """Those that only garbage still maps."""
    if sys.platform == "win32":
        gc.collect()


def remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
