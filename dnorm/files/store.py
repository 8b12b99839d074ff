"""Places on any fsspec filesystem. Only this module sees credentials, and it shows them to nobody."""

from __future__ import annotations

import os
import posixpath
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import IO, Any

from fsspec.core import url_to_fs
from fsspec.implementations.local import LocalFileSystem, make_path_posix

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
        return cls(fs, posixpath.normpath(path) if isinstance(fs, LocalFileSystem) else path.rstrip("/"))

    def __str__(self) -> str:
        return self.path if self.is_local else str(self.fs.unstrip_protocol(self.path))

    def __truediv__(self, name: str) -> Location:
        return replace(self, path=posixpath.join(self.path, name))

    @property
    def is_local(self) -> bool:
        return type(self.fs) is LocalFileSystem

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

    def find(self) -> dict[str, Any]:
        """Every file below this folder with its details, by path. Links are followed, as readers follow them."""
        if not self.is_local:
            return dict(self.fs.find(self.path, detail=True))
        found: dict[str, Any] = {}
        with os.scandir(self.path) as entries:
            for entry in entries:
                if entry.is_dir():
                    found |= (self / entry.name).find()
                else:
                    with suppress(FileNotFoundError) if entry.name.startswith((".", "_")) else nullcontext():
                        stat = entry.stat()
                        found[f"{self.path}/{entry.name}"] = {
                            "type": "file",
                            "size": stat.st_size,
                            "mtime": stat.st_mtime,
                        }
        return found

    def names(self) -> list[str]:
        """What is directly in this folder."""
        with self.guard("list"), suppress(FileNotFoundError):
            paths = os.listdir(self.path) if self.is_local else self.fs.ls(self.path, detail=False)
            return [posixpath.basename(path.rstrip("/")) for path in paths]
        return []

    def same_store(self, other: Location) -> bool:
        return type(self.fs) is type(other.fs)

    def resolved(self) -> Location:
        """With symbolic links followed."""
        return replace(self, path=make_path_posix(os.path.realpath(self.path))) if self.is_local else self

    def make_folder(self) -> None:
        """An object store has none, and must not be made to create a bucket."""
        if self.is_local:
            with self.guard("create"):
                os.makedirs(self.path, exist_ok=True)

    def remove(self) -> None:
        """One file, if it is there. Never a glob, whatever its name holds."""
        with self.guard("remove"), suppress(FileNotFoundError):
            self.fs.rm_file(self.path)

    def remove_all(self, names: Iterable[str]) -> None:
        """Files and folders that are directly in this folder."""
        for place in (self / name for name in names):
            place.remove_folder() if self.is_local and os.path.isdir(place.path) else place.remove()

    def remove_folder(self) -> None:
        with self.guard("remove"), suppress(FileNotFoundError):
            if self.is_local:
                shutil.rmtree(self.path)
            else:
                for path in self.find():
                    replace(self, path=path).remove()

    def open(self) -> IO[bytes]:
        """A seekable stream that fetches no more than is read from it."""
        with self.guard("read"):
            if self.is_local:
                return open(self.path, "rb")
            stream: IO[bytes] = self.fs.open(self.path, "rb", cache_type="none")
            return stream

    def read(self, start: int | None = None, stop: int | None = None) -> bytes:
        with self.guard("read"):
            return bytes(self.fs.cat_file(self.path, start=start, end=stop))

    @contextmanager
    def create(self) -> Iterator[IO[bytes]]:
        """A stream to a new file. A failure can leave part of it, so use a name that nothing reads yet."""
        with (
            self.guard("write"),
            open(self.path, "wb") if self.is_local else self.fs.open(self.path, "wb") as sink,
        ):
            yield sink

    def write_new(self, data: bytes) -> bool:
        """Creates a small file, unless it exists. Of two that try at once, one fails."""
        with self.guard("write"):
            try:
                if self.is_local:
                    with open(self.path, "xb") as sink:
                        sink.write(data)
                else:
                    self.fs.pipe_file(self.path, data, mode="create")
            except OSError as error:
                if not (isinstance(error, FileExistsError) or (not self.is_local and self.fs.exists(self.path))):
                    raise
                return False
        return True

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
