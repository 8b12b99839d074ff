"""What the commands do: flags in, calls to the library, results out."""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from dnorm.api import model as models
from dnorm.api.fitting import fit_source, opened, parse_size, read_recipe_file
from dnorm.api.running import carry_out, report_place
from dnorm.cli import display
from dnorm.cli.cluster import connected
from dnorm.cli.flags import ClusterFlags, CommonFlags, CsvFlags, OutputFlags, RecipeFlags, WriteFlags
from dnorm.cli.progress import shown
from dnorm.errors import OutputError, RecipeError
from dnorm.files import job
from dnorm.files.csv.options import CsvOptions
from dnorm.files.listing import list_files
from dnorm.files.store import Location
from dnorm.model.apply import Transform
from dnorm.model.describe import counted
from dnorm.model.options import Options
from dnorm.recipe.parse import Recipe, parse_chain
from dnorm.recipe.plan import Plan

ASSIGNMENT = re.compile(r"(.+?)=\s*(\w+\s*(\([^()]*(\([^()]*\)[^()]*)*\))?\s*(\|[^=(]*(\(.*\)[^=]*)?)?)", re.DOTALL)
"""COLUMNS=CHAIN, where a name may hold `=` and so may a step's arguments."""


@contextmanager
def session(common: CommonFlags, cluster: ClusterFlags) -> Iterator[None]:
    """Progress, and a cluster if one is asked for."""
    with connected(cluster), shown(common.quiet):
        yield


def recipe_of(flags: RecipeFlags, common: CommonFlags) -> tuple[Recipe, Options]:
    recipe, options = (
        read_recipe_file(flags.recipe, settings(common.storage_options)) if flags.recipe else (Recipe(), {})
    )
    columns = {}
    for text in flags.column or ():
        if not (found := ASSIGNMENT.fullmatch(text) or re.fullmatch("(.+?)=(.*)", text)):
            raise RecipeError(f"-c takes COLUMNS=CHAIN, such as -c 'fare=log1p | zscore', not {text!r}.")
        if found[1] in columns:
            raise RecipeError(f"-c names {found[1]!r} twice. Join its steps with '|'.")
        columns[found[1]] = parse_chain(found[2])
    method = "zscore" if flags.method is None and not (flags.column or flags.recipe) else flags.method
    options |= {name: value for name, value in vars(flags).items() if name in vars(Options()) and value is not None}
    return Recipe(recipe.default if method is None else parse_chain(method), {**recipe.columns, **columns}), Options(
        **options
    )


def transform_of(path: str, inverse: bool, common: CommonFlags) -> Transform:
    return Transform(models.load(path, settings(common.storage_options)).fitted, inverse)


def run(
    source: str,
    destination: str,
    work: tuple[Recipe, Options] | Transform,
    model: str | None,
    report: str | None,
    output: OutputFlags,
    write: WriteFlags,
    common: CommonFlags,
    csv: CsvFlags,
    cluster: ClusterFlags,
) -> None:
    writing = settings(output.destination_options or common.storage_options)
    planned = job.Job(
        source=Location.of(source, settings(common.storage_options)),
        destination=Location.of(destination, writing),
        work=work,
        model=None if model is None else Location.of(model, writing),
        overwrite=write.overwrite,
        format=output.format,
        compression=output.compression,
        csv=csv_options(csv),
        memory_limit=parse_size(cluster.memory_limit),
    )
    page = report_place(planned, report, writing)
    if write.dry_run:
        outcome = job.rehearse(planned)
        what = outcome.plan or models.Model(work.fitted)  # type: ignore[union-attr]
        display.plan(what, outcome.dataset, f"{planned.destination} ({counted(outcome.files, 'file')})", common)
    else:
        display.run(carry_out(planned, page), common)


def fit(
    source: str,
    path: str,
    work: tuple[Recipe, Options],
    report: str | None,
    write: WriteFlags,
    common: CommonFlags,
    csv: CsvFlags,
    cluster: ClusterFlags,
) -> None:
    start, storage = time.perf_counter(), settings(common.storage_options)
    place = Location.of(path, storage)
    if place.exists():
        job.check_side_file(place, list_files(Location.of(source, storage)), write.overwrite)
    if report is not None:
        from dnorm.api import looking

        page = looking.report_place(report, storage, write.overwrite, Location.of(source, storage), place)
    dataset: Any
    with opened(source, storage, csv_options(csv), scans=not write.dry_run, by=work[1].by) as dataset:
        plan = Plan.of(dataset.fields, *work)
        if write.dry_run:
            return display.plan(plan, dataset, str(place), common)
        limit = parse_size(cluster.memory_limit)
        compared = None if report is None else looking.fit_compared(dataset, plan, limit)
        model = models.Model(compared.remembered() if compared else fit_source(dataset, plan, limit).fitted)
    model.save(path, storage)
    facts: dict[str, Any] = {"model": str(place), "bytes_read": sum(file.size for file in dataset.listing.files)}
    if compared:
        looking.write_report(page, compared)
    facts["report"] = compared and compared.to_dict()
    return display.fit(
        model,
        facts | {"seconds": {"fit": time.perf_counter() - start}},
        plan.selection.left,
        dataset.notes,
        common,
    )


def show(path: str, common: CommonFlags) -> None:
    display.model(models.load(path, settings(common.storage_options)), common)


def merge(paths: Sequence[str], path: str, write: WriteFlags, common: CommonFlags) -> None:
    storage = settings(common.storage_options)
    place = Location.of(path, storage)
    if place.exists() and not write.overwrite:
        raise OutputError(f"{place} exists. Pass --overwrite to replace it.")
    merged = models.merge(models.load(one, storage) for one in paths)
    if write.dry_run:
        return display.model(merged, common)
    merged.save(path, storage)
    return display.fit(merged, {"model": str(place)}, {}, [], common)


def csv_options(flags: CsvFlags) -> CsvOptions:
    given: dict[str, Any] = vars(flags) | {"na_values": tuple(flags.na_values or ())}
    return CsvOptions(**given)


def settings(texts: Sequence[str] | None) -> dict[str, Any]:
    """Storage options. They may be secret, so no message repeats them."""
    found: dict[str, Any] = {}
    for text in texts or ():
        key, equals, value = text.partition("=")
        try:
            if text.startswith("{"):
                found |= json.loads(text)
            elif equals:
                found[key] = {"true": True, "false": False}.get(value.lower(), value)
            else:
                raise ValueError
        except ValueError:
            raise RecipeError("Storage options are KEY=VALUE, or one JSON object.") from None
    return found
