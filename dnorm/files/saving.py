"""Saves a run's model around its commit. The model that was there may be the only way to invert older output."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from dnorm.errors import DnormError
from dnorm.files.publish import Commit
from dnorm.files.stage import Stage
from dnorm.files.store import Location


@contextmanager
def saving(place: Location, model: bytes, overwrite: bool, stage: Stage, commit: Commit) -> Iterator[list[str]]:
    """Gives notes for the summary. With `overwrite` the old model is kept until the block ends, and else for good."""
    notes, backup = [], place.parent / f".{place.name}.dnorm-old"
    if (old := place.read_if_present()) and old not in (model, *stage.abandoned):
        kept = place.parent / f"{place.name.removesuffix('.json')}.{hashlib.sha256(old).hexdigest()[:8]}.json"
        aside = backup if overwrite else kept
        aside.write(old, alone=True)
        aside.flush()
        aside.parent.flush()
        notes += [] if overwrite else [f"The model that was at {place} is now at {aside}."]
    place.write(model, alone=True)
    try:
        yield notes
    except BaseException:
        with suppress(DnormError):
            if overwrite and commit.left_as_it_was(stage.destination.held()) and (old := backup.read_if_present()):
                place.write(old, alone=True)
                backup.remove()
        raise
    if overwrite:
        backup.remove()
