"""The batch job: list, fit, write in parts, and publish all of it or nothing."""

from __future__ import annotations

import hashlib
import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

from dnorm.engine.containers.arrow import output_dtypes
from dnorm.engine.fit import fit
from dnorm.engine.tasks import reduce_all, run_all
from dnorm.errors import OutputError
from dnorm.files.csv.options import CsvOptions
from dnorm.files.dataset import Dataset
from dnorm.files.listing import Listing, list_files
from dnorm.files.outputs import Piece, check_choices, plan_outputs, plan_tasks
from dnorm.files.publish import Destination, holds_source
from dnorm.files.stage import Stage, staging
from dnorm.files.store import Location
from dnorm.files.write import Receipt, Watcher, Writing, join_task, merge_receipts, write_task
from dnorm.model import codec
from dnorm.model.apply import Transform
from dnorm.model.fitted import Fitted
from dnorm.model.options import Options
from dnorm.recipe.parse import Recipe
from dnorm.recipe.plan import Plan
from dnorm.recipe.select import check_fields

LAYOUT = 1
"""Of the staging folder and of how work is cut into tasks. A run resumes only what the same layout left."""


@dataclass(frozen=True)
class Job:
    source: Location
    destination: Location
    work: tuple[Recipe, Options] | Transform
    """A recipe to fit first, or a model to apply."""
    model: Location | None = None
    """Where to save the fit, if not beside the destination."""
    overwrite: bool = False
    format: str | None = None
    compression: str | None = None
    csv: CsvOptions = field(default_factory=CsvOptions)
    memory_limit: int | None = None
    watcher: Watcher | None = None


@dataclass
class Outcome:
    """What a job did; or, from `rehearse`, what it would do."""

    dataset: Dataset
    files: int
    plan: Plan | None
    model: Location | None
    fitted: Fitted | None = None
    receipt: Receipt = field(default_factory=Receipt)
    bytes_written: int = 0
    seconds: dict[str, float] = field(default_factory=dict)


def rehearse(job: Job) -> Outcome:
    """Makes every check that needs no fit, and writes nothing."""
    listing, destination = _ends(job)
    return _prepare(job, listing, destination, None)[0]


def run(job: Job) -> Outcome:
    seconds: dict[str, float] = {}
    listing, destination = _ends(job)
    with staging(destination, _digest(job, listing)) as stage:
        with _timed(seconds, "open"):
            outcome, pieces = _prepare(job, listing, destination, stage)
        with _timed(seconds, "fit"):
            transform, saved = _transform(job, outcome, stage)
        with _timed(seconds, "write"):
            if not (commit := stage.recall_json("commit")):
                receipt = _write(job, outcome.dataset, pieces, transform, stage)
                commit = {"receipt": vars(receipt), "files": _join(pieces, receipt, stage)}
                outcome.dataset.check_unchanged()
                destination.check_free(job.overwrite, commit["files"].keys())
                (stage.place / "commit").write(json.dumps(commit).encode())
        with _timed(seconds, "commit"):
            stage.claim.check()
            if outcome.model:
                outcome.model.write(saved or codec.dumps(transform.fitted))
            destination.publish({name: staged for name, (staged, _) in commit["files"].items()})
    size = sum(size for _, size in commit["files"].values())
    return replace(
        outcome,
        fitted=transform.fitted,
        receipt=Receipt(**commit["receipt"]),
        bytes_written=size,
        seconds=seconds,
    )


def check_side_file(place: Location, listing: Listing, overwrite: bool) -> None:
    """For a model or a report that the user gave a place."""
    if place.exists():
        if holds_source(place, listing):
            raise OutputError(f"{place} is part of the source. Choose another name.")
        if not overwrite:
            raise OutputError(f"{place} exists. Pass --overwrite (overwrite=True) to replace it.")


def _ends(job: Job) -> tuple[Listing, Destination]:
    destination = Destination(job.destination.resolved())
    check_choices(destination.single, job.format, job.compression)
    listing = list_files(job.source)
    destination.check_apart(listing)
    if job.model and f"{job.model.resolved()}/".startswith(f"{destination.place}/"):
        raise OutputError(f"The model cannot be saved in {destination.place}, which is for data only.")
    return listing, destination


def _prepare(job: Job, listing: Listing, destination: Destination, stage: Stage | None) -> tuple[Outcome, list[Piece]]:
    if not (stage and "commit" in stage.found):
        if not job.overwrite:
            destination.check_free(False, ())  # at once, since opening CSV reads all of it
        if job.model:
            check_side_file(job.model, listing, job.overwrite)
    remembered = job.work.fitted.reading if isinstance(job.work, Transform) else {}
    dataset = Dataset.open(listing, job.csv, remembered, stage.place if stage else None)
    pieces = plan_outputs(dataset, destination.single, job.format, job.compression)
    names = {piece.name for piece in pieces}
    if not (stage and "commit" in stage.found):
        destination.check_free(job.overwrite, names)
    if isinstance(job.work, Transform):
        job.work.check([column.name for column in dataset.fields])
        check_fields(dataset.fields, [*job.work.sources.values()], job.work.fitted.options.by)
        return Outcome(dataset, len(names), None, job.model), pieces
    return Outcome(dataset, len(names), Plan.of(dataset.fields, *job.work), job.model or destination.model), pieces


def _transform(job: Job, outcome: Outcome, stage: Stage) -> tuple[Transform, bytes | None]:
    if outcome.plan is None:
        assert isinstance(job.work, Transform)
        return job.work, None
    if saved := stage.recall("model"):
        return Transform(codec.loads(saved, str(stage.place / "model"))), saved
    fitted = fit(outcome.dataset, outcome.plan, job.memory_limit).fitted
    fitted = replace(fitted, reading=outcome.dataset.survey.reading)
    (stage.place / "model").write(saved := codec.dumps(fitted))
    return Transform(fitted), saved


def _write(job: Job, dataset: Dataset, pieces: Sequence[Piece], transform: Transform, stage: Stage) -> Receipt:
    done = frozenset(name for name in stage.found if name.endswith(".receipt"))
    writing = Writing(transform, output_dtypes(dataset.schema, transform), stage.place, done, job.watcher)
    return reduce_all(write_task, merge_receipts, [*enumerate(plan_tasks(dataset, pieces))], writing, "Write")


def _join(pieces: Sequence[Piece], receipt: Receipt, stage: Stage) -> dict[str, tuple[str, int]]:
    """The staged name and the size of each output file."""
    formats = {piece.name: piece.format for piece in pieces}
    parts = {name: [(part, size) for _, part, size in own] for name, own in groupby(receipt.pieces, lambda row: row[0])}
    split = [name for name, own in parts.items() if len(own) > 1]
    joined = run_all(join_task, [(formats[name], parts[name]) for name in split], stage.place, "Join")
    return {name: own[0] for name, own in parts.items()} | dict(zip(split, joined, strict=True))


def _digest(job: Job, listing: Listing) -> str:
    work: Any = job.work
    if isinstance(work, Transform):
        work = hashlib.sha256(codec.dumps(work.fitted)).hexdigest(), work.inverse
    files = [(file.relative, file.size, file.version) for file in listing.files]
    settings = LAYOUT, str(job.source), work, job.format, job.compression, job.csv, bool(job.watcher)
    return hashlib.sha256(repr((settings, files)).encode()).hexdigest()


@contextmanager
def _timed(seconds: dict[str, float], phase: str) -> Iterator[None]:
    start = time.perf_counter()
    yield
    seconds[phase] = time.perf_counter() - start
