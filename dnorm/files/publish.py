"""The destination: what may be replaced there, and how staged files become the output."""

from __future__ import annotations

import os
import posixpath
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from dnorm.errors import OutputError, some_of
from dnorm.files.listing import Listing, format_of
from dnorm.files.reader import fetchers
from dnorm.files.store import Location

SUCCESS = "_SUCCESS"
SIDE_FILE = re.compile(
    r"(^|/)(_SUCCESS|_metadata|_common_metadata|_(started|committed)_\w+|\.[^/]+\.crc|\.DS_Store)$|/$"
)


@dataclass(frozen=True)
class Destination:
    place: Location

    @property
    def single(self) -> str | None:
        """Its name, if it is one file and not a folder."""
        return self.place.name if format_of(self.place.name) else None

    @property
    def stage(self) -> Location:
        """Beside it, never inside: it may be one partition of a dataset that others are reading."""
        return self.place.parent / f".{self.place.name}.dnorm"

    @property
    def model(self) -> Location:
        return self.place.parent / f"{self.place.name}.dnorm.json"

    def check_apart(self, source: Listing) -> None:
        if not self.place.parent.path.strip("/") and not self.place.is_local:
            raise OutputError(f"{self.place} is a whole bucket, which leaves no room to stage. Name a folder in it.")
        probe = self.place if self.single else self.place / source.files[0].relative
        if overlaps(source, self.place) or overlaps(source, probe):
            raise OutputError(f"The destination {self.place} overlaps the source {source.source}. Write elsewhere.")

    def check_free(self, overwrite: bool, names: Collection[str]) -> None:
        """`names` are the files about to be written. Only what is evidently data is ever replaced."""
        if not self.place.exists():
            return
        with self.place.guard("list"):
            is_folder = self.place.fs.isdir(self.place.path)
        old = self._files() if is_folder else []
        if is_folder == bool(self.single):
            what, fix = ("a folder", "Drop the ending to write a folder") if is_folder else ("a file", "Add an ending")
            raise OutputError(f"{self.place} is {what}. {fix}, or choose another name.")
        if (old or not is_folder) and not overwrite:
            raise OutputError(f"{self.place} exists. Pass --overwrite (overwrite=True) to replace it.")
        endings = {posixpath.splitext(name)[1] for name in names} if SUCCESS in old else ()
        foreign = [
            name
            for name in old
            if not (
                format_of(name) or name in names or SIDE_FILE.search(name) or posixpath.splitext(name)[1] in endings
            )
        ]
        if foreign:
            raise OutputError(
                f"{self.place} holds files that are not data ({some_of(foreign, 3)}), so it is not replaced. "
                "Move them, or choose another destination."
            )

    def restore(self) -> None:
        """Undoes a commit that died between its two renames."""
        if self.place.is_local and (self.stage / "old").exists() and not self.place.exists():
            with self.place.guard("restore"):
                os.rename((self.stage / "old").path, self.place.path)

    def publish(self, staged: Mapping[str, str]) -> None:
        """`staged` gives the staged name of each output file. If this is cut short, calling it again finishes it."""
        with self.place.guard("publish"):
            (self._rename if self.place.is_local else self._copy)(staged)

    def _rename(self, staged: Mapping[str, str]) -> None:
        stage, final = self.stage.path, self.place.path
        new = f"{stage}/{staged[self.single]}" if self.single else f"{stage}/new"
        if not self.single:
            for folder in {posixpath.dirname(name) for name in staged}:
                if not os.path.exists(f"{stage}/{staged[next(iter(staged))]}") and not os.path.exists(new):
                    return  # the folder was already renamed into place
                os.makedirs(f"{new}/{folder}", exist_ok=True)
            for name, part in staged.items():
                if not os.path.exists(f"{new}/{name}"):
                    os.rename(f"{stage}/{part}", f"{new}/{name}")
            (self.stage / "new" / SUCCESS).write_new(b"")
            if os.path.exists(final):
                os.rename(final, f"{stage}/old")
        try:
            if os.path.exists(new):
                os.replace(new, final)
        finally:
            self.restore()

    def _copy(self, staged: Mapping[str, str]) -> None:
        copy = self.place.fs.cp_file
        if self.single:
            copy((self.stage / staged[self.single]).path, self.place.path)
            return
        (self.place / SUCCESS).remove()
        list(fetchers().map(lambda name: copy((self.stage / staged[name]).path, (self.place / name).path), staged))
        list(fetchers().map(lambda name: (self.place / name).remove(), set(self._files()) - staged.keys()))
        (self.place / SUCCESS).write(b"")

    def _files(self) -> list[str]:
        with self.place.guard("list"):
            return [name for path in self.place.find() if (name := path.removeprefix(self.place.path + "/"))]


def overlaps(source: Listing, place: Location) -> bool:
    """Whether writing at `place` could replace part of the source, or add to it."""
    real, root = place.resolved().path, source.root.resolved().path
    as_listed = source.root.path + real.removeprefix(root) if _within(real, root) else real
    return (place.same_store(source.root) and source.would_take(as_listed)) or holds_source(place, source)


def holds_source(place: Location, source: Listing) -> bool:
    real = place.resolved().path
    exists = place.same_store(source.root) and place.exists()
    return exists and any(_within(file.location.resolved().path, real) for file in source.files)


def _within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")
