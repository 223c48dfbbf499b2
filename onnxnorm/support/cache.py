"""The user's cache folder. Whatever is missing, damaged or cannot be kept there is made again.

What it holds gets executed, so a shelf that someone else could write to is not used.
"""

import math
import os
import re
import stat
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path
from xxhash import xxh3_128

from .. import __version__
from .scratch import remove

_OURS = re.compile(r"[0-9a-f]{32}(?P<draft>\.draft\w+)?")
_ABANDONED = 24 * 3600  # seconds, after which nobody is still writing a draft
_CHUNK = 1 << 18
_DEFAULT_GIGABYTES = 8


def root() -> Path:
    chosen = os.environ.get("ONNXNORM_CACHE")
    return Path(chosen).expanduser().absolute() if chosen else user_cache_path("onnxnorm", appauthor=False)


def fingerprint(package: Path) -> bytes:
    """Of all the source, so that no file that shapes an entry can be missing from a list."""
    digest = xxh3_128(__version__.encode())
    for source in sorted(package.rglob("*.py")):
        digest.update(source.relative_to(package).as_posix().encode() + source.read_bytes())
    return digest.digest()


_release = fingerprint(Path(__file__).parents[1])


def key_of(*parts: object) -> str:
    """It differs between releases."""
    return xxh3_128(_release + ascii(parts).encode()).hexdigest()


def digest_of(content: bytes | Path) -> str:
    """SHA-256 would take longer than onnxruntime takes to load the model."""
    if isinstance(content, bytes):
        return xxh3_128(content).hexdigest()
    digest, buffer = xxh3_128(), memoryview(bytearray(_CHUNK))
    with content.open("rb", buffering=0) as file:
        while size := file.readinto(buffer):
            digest.update(buffer[:size])
    return digest.hexdigest()


class Entry(NamedTuple):
    used: float
    size: int
    folder: Path


class Shelf(NamedTuple):
    """Entries of one kind. Each is a folder with a record, and perhaps other files."""

    name: str
    share: float
    """Of the cache's size."""

    @property
    def limit(self) -> float:
        with suppress(KeyError, ValueError):
            if 0 <= (gigabytes := float(os.environ["ONNXNORM_CACHE_GB"])) < math.inf:
                return self.share * gigabytes * 1e9
        return self.share * _DEFAULT_GIGABYTES * 1e9

    def folder(self) -> Path:
        """Raises OSError if it cannot be had."""
        for folder in (root(), root() / self.name):
            folder.mkdir(0o700, parents=True, exist_ok=True)
        found = folder.stat()
        if os.name == "posix" and (
            found.st_uid not in (0, os.getuid()) or found.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
        ):
            raise PermissionError(f"others can write to {folder}")
        return folder

    def find(self, key: str) -> tuple[bytes, Path] | None:
        """An entry's record and folder, if it is whole."""
        with suppress(OSError):
            entry = self.folder() / key
            seal, _, record = (entry / "record").read_bytes().partition(b"\n")
            if seal == _seal(key, record, entry):
                with suppress(OSError):
                    os.utime(entry)
                return record, entry
        return None

    def draft(self, key: str) -> Path:
        """An empty folder, which the caller keeps or removes."""
        return Path(tempfile.mkdtemp(prefix=f"{key}.draft", dir=self.folder()))

    def keep(self, key: str, record: bytes, draft: Path) -> Path:
        """Where the draft's files are now. Others give way to it, the least recently used first."""
        with suppress(OSError):
            (draft / "record").write_bytes(_seal(key, record, draft) + b"\n" + record)
            for file in draft.iterdir():
                file.chmod(0o600)
            if (size := _size(draft)) <= self.limit:
                self.trim(self.limit - size)
                if not self.find(key):
                    remove(entry := self.folder() / key)
                    return draft.rename(entry)
        return draft

    def entries(self) -> Iterator[Entry]:
        """Drafts that are being written are left out, and so is anything that is not ours."""
        for folder in (root() / self.name).glob("*"):
            with suppress(OSError):  # another process may just have removed it
                used, match = folder.stat().st_mtime, _OURS.fullmatch(folder.name)
                if match and not (match["draft"] and time.time() - used < _ABANDONED):
                    yield Entry(used, _size(folder), folder)

    def trim(self, room: float) -> None:
        for entry in sorted(self.entries(), reverse=True):
            room -= entry.size
            if room <= 0:
                remove(entry.folder)


CODE, MODELS = SHELVES = Shelf("machine-code", 1 / 64), Shelf("converted-models", 63 / 64)


def _size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.iterdir())


def _seal(key: str, record: bytes, folder: Path) -> bytes:
    others = {file.name: digest_of(file) for file in sorted(folder.iterdir()) if file.name != "record"}
    return key_of(key, digest_of(record), others).encode()
