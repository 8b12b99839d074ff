"""The staging folder of a run: claimed, resumed or emptied at the start, and removed at the end."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from dnorm.errors import DataError, ModelError, OutputError, RecipeError, StorageError
from dnorm.files.claim import Claim
from dnorm.files.publish import Destination
from dnorm.files.store import Location


@dataclass(frozen=True)
class Stage:
    place: Location
    claim: Claim
    found: frozenset[str]
    """The names that an interrupted run of the same job left."""

    def recall(self, name: str) -> bytes | None:
        return (self.place / name).read() if name in self.found else None

    def recall_json(self, name: str) -> Any:
        return json.loads(self.recall(name) or b"null")


@contextmanager
def staging(destination: Destination, job: str) -> Iterator[Stage]:
    """`job` is a hash of all that decides the output. The folder outlives only a failure that a retry can mend."""
    place = destination.stage
    place.make_folder()
    claim = Claim(place, destination.place)
    try:
        destination.restore()
        names = set(place.names())
        if f"{job}.job" not in names:
            _empty(place)
            names = set()
            (place / f"{job}.job").write(b"")
        yield Stage(place, claim, frozenset(names))
    except (DataError, ModelError, OutputError, RecipeError):
        with suppress(StorageError, OutputError):
            claim.check()
            if "commit" not in place.names():
                _remove(place, claim)
        raise
    else:
        _remove(place, claim)
    finally:
        claim.release()


def _empty(place: Location) -> None:
    """The job's name goes first: without it, whatever is left is never resumed."""
    names = [name for name in place.names() if not name.endswith(".claim")]
    place.remove_all([name for name in names if name.endswith(".job")])
    place.remove_all([name for name in names if not name.endswith(".job")])


def _remove(place: Location, claim: Claim) -> None:
    _empty(place)
    claim.stop()
    place.remove_folder()
