"""Places on any fsspec filesystem. Only this module sees credentials, and it shows them to nobody."""

from __future__ import annotations

import os
import posixpath
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import IO, Any

from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem

from dnorm.errors import StorageError

Url = str | os.PathLike[str]


@dataclass(frozen=True)
class Location:
    """A path on a filesystem. It can be sent to a worker, and prints without credentials."""

    fs: Any = field(repr=False, compare=False)
    path: str

    @classmethod
    def of(cls, url: Url, storage_options: Mapping[str, Any] | None = None) -> Location:
        fs, path = url_to_fs(os.fspath(url), **{"use_listings_cache": False, **(storage_options or {})})
        return cls(fs, path)

    def __str__(self) -> str:
        return self.path if self.is_local else str(self.fs.unstrip_protocol(self.path))

    def __truediv__(self, name: str) -> Location:
        return replace(self, path=posixpath.join(self.path, name))

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> Location:
        return replace(self, path=posixpath.dirname(self.path))

    @contextmanager
    def guard(self, doing: str) -> Iterator[None]:
        """Turns a failure of the store into an error that names this place."""
        try:
            yield
        except OSError as error:
            raise StorageError(f"Cannot {doing} {self}: {error.strerror or error}.") from None

    def exists(self) -> bool:
        with self.guard("look at"):
            return bool(self.fs.exists(self.path))

    def open(self) -> IO[bytes]:
        """A seekable stream that fetches no more than is read from it."""
        with self.guard("read"):
            if self.is_local:
                return open(self.path, "rb")
            stream: IO[bytes] = self.fs.open(self.path, "rb", cache_type="none")
            return stream

    def read(self) -> bytes:
        with self.guard("read"):
            return bytes(self.fs.cat_file(self.path))

    @contextmanager
    def create(self) -> Iterator[IO[bytes]]:
        """A stream to a new file. A failure can leave part of it, so use a name that nothing reads yet."""
        with self.guard("write"), open(self.path, "wb") if self.is_local else self.fs.open(self.path, "wb") as sink:
            yield sink

    def write(self, data: bytes) -> None:
        """Creates or replaces a small file, whole or not at all."""
        with self.guard("write"):
            if not self.is_local:
                self.fs.pipe_file(self.path, data)
                return
            draft = self.parent / f".{uuid.uuid4().hex}.part"
            try:
                os.makedirs(self.parent.path, exist_ok=True)
                with open(draft.path, "wb") as sink:
                    sink.write(data)
                os.replace(draft.path, self.path)
            finally:
                with suppress(FileNotFoundError):
                    os.remove(draft.path)
