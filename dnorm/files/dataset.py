"""A listing as one table: schemas reconciled by name, and parts that a fit can fold."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from dnorm.engine.containers.arrow import ArrowTable, arrow_fields
from dnorm.engine.scan import Batch, Gathered, Scan, fold
from dnorm.engine.tasks import Items
from dnorm.errors import DataError
from dnorm.files.csv.options import CsvOptions
from dnorm.files.listing import Listing, list_files
from dnorm.files.parquet import groups, values, whole
from dnorm.files.parquet.footer import reading
from dnorm.files.partitions import key_types, with_keys
from dnorm.files.store import Location
from dnorm.files.table import Slice, Survey, runs
from dnorm.files.worker_checks import check_workers_read
from dnorm.recipe.select import Field, check_width
from dnorm.stats.summary import input_changed

T = TypeVar("T")
PARTS = 16
PART_BYTES = 8 << 20, 512 << 20
"""A source is cut into about PARTS parts, within these sizes. The machine has no say, so all give the same bits."""
PART_FILES = 256
SHARE_COLUMNS = 64
IN_PATH = "is a partition key: it is in the folders' names, which are mirrored as they are. Fit without it."
STRAY, DIGITS, INDEX = b"dnorm.stray", b"dnorm.digits", b"dnorm.index"
"""How the CSV reader marks a field: numbers with a stray word, digits such as 007, and a pandas index."""


class Part(NamedTuple):
    """Some rows, and one of several equal shares of the columns."""

    slices: Sequence[Slice]
    share: int
    shares: int


@dataclass(frozen=True)
class Dataset:
    listing: Listing
    survey: Survey
    in_memory = False

    @classmethod
    def open(
        cls,
        listing: Listing,
        csv: CsvOptions,
        remembered: Mapping[str, Any],
        scratch: Location | None,
        by: Sequence[str],
    ) -> Dataset:
        check_workers_read(listing.files[0])
        if listing.format == "parquet":
            return cls(listing, groups.survey(listing.files))
        from dnorm.files.csv.survey import survey

        return cls(listing, survey(listing.files, csv, remembered, scratch, {*by, *",".join(by).split(",")}))

    @cached_property
    def schema(self) -> pa.Schema:
        """Every file's columns, each in a type that holds them all. Partition keys are not in it."""
        schemas = iter(self.survey.schemas.items())
        first, unified = next(schemas)
        origins, seen = dict.fromkeys(unified.names, first), {id(unified)}
        for name, schema in schemas:
            if id(schema) not in seen and not schema.equals(unified):
                unified = self._unify(unified, origins, schema, name)
            seen.add(id(schema))
        check_width(len(unified))
        return unified

    def _unify(self, known: pa.Schema, origins: dict[str, str], schema: pa.Schema, file: str) -> pa.Schema:
        old, new = ({field.name: field for field in one} for one in (known, schema))
        if len(old) + len(new) < len(known) + len(schema):
            raise DataError(f"{self.listing.root / file} differs from other files, and some column names repeat.")
        merged = {name: field.with_nullable(True) for name, field in (old | new).items()}
        for name in old.keys() & new.keys():
            if not (kind := _common_type(old[name].type, new[name].type)):
                raise DataError(
                    f"Column {name!r} is {old[name].type} in {self.listing.root / origins[name]} but "
                    f"{new[name].type} in {self.listing.root / file}. Convert one of them."
                )
            merged[name] = old[name].with_type(kind).with_nullable(old[name].nullable or new[name].nullable)
        origins |= {name: file for name in new if name not in old or pa.types.is_null(old[name].type)}
        return pa.schema(merged.values(), known.metadata)

    @cached_property
    def keys(self) -> dict[str, pa.DataType]:
        return key_types(self.listing.files)

    @cached_property
    def fields(self) -> Sequence[Field]:
        fields = []
        for field, arrow in zip(arrow_fields(self.schema), self.schema, strict=True):
            marks = (arrow.metadata or {}) if self.listing.format == "csv" else {}
            if STRAY in marks:
                field = replace(field, number="real", problem=marks[STRAY].decode())
            elif DIGITS in marks:
                field = replace(field, number="real", reserved="digits that a number would not keep")
            elif INDEX in marks:
                field = replace(field, reserved="stored index")
            fields.append(replace(field, reserved="partition key") if field.name in self.keys else field)
        added = [name for name in self.keys if name not in self.schema.names]
        return fields + [Field(name, "key", reserved="partition key", problem=f"{name!r} {IN_PATH}") for name in added]

    @property
    def notes(self) -> list[str]:
        return [*self.listing.notes, *self.survey.notes]

    @cached_property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.survey.slices)

    @cached_property
    def size(self) -> int:
        return sum(piece.size for piece in self.survey.slices)

    @property
    def part_bytes(self) -> int:
        return min(max(self.size // PARTS * 63 // 64, PART_BYTES[0]), PART_BYTES[1])

    def parts(self, scan: Scan) -> tuple[Items, Callable[[Any, Scan], Gathered]]:
        # Many columns are shared out between tasks if each costs a summary in every part, or the parts would be few.
        many = len(scan.asks) if len(self.survey.slices) >= PARTS // 4 else len(scan.columns)
        shares = max(1, min(many // SHARE_COLUMNS, PARTS // 2)) if self.listing.format == "parquet" else 1
        size = self.part_bytes * shares * (2 if scan.options.by else 1)  # and every group costs one too
        cut = runs(self.survey.slices, lambda piece: max(piece.size, size // PART_FILES), size)
        return [Part(slices, share, shares) for share in range(shares) for slices in cut], _fold

    def check_unchanged(self) -> None:
        """Files that have since been added do not matter."""
        now = {file.relative: (file.size, file.version) for file in list_files(self.listing.source).files}
        for file in self.listing.files:
            if now.get(file.relative) != (file.size, file.version):
                raise input_changed(f"{file} was {'rewritten' if file.relative in now else 'removed'}")


def blamed(work: Callable[[Sequence[T]], Any], items: Sequence[T], file_of: Callable[[T], object]) -> Any:
    """Small files are worked on together, so after a failure each is tried alone to learn which it was."""
    try:
        with reading(file_of(items[0])):
            return work(items)
    except DataError as error:
        apart = [list(own) for _, own in groupby(items, file_of)]
        if len(apart) == 1:
            name = str(file_of(items[0]))
            raise (error if name in str(error) else DataError(f"{name}: {error}")) from None
        for own in apart:
            blamed(work, own, file_of)
        raise


def _fold(part: Part, scan: Scan) -> Gathered:
    asks = [*scan.asks.items()]
    own = asks[len(asks) * part.share // part.shares : len(asks) * (part.share + 1) // part.shares]
    scan = replace(scan, asks=dict(own))
    found: Gathered = blamed(lambda slices: fold(_batches(slices, scan), scan), part.slices, lambda piece: piece.file)
    return found._replace(rows=found.rows * (part.share == 0))


def _batches(slices: Sequence[Any], scan: Scan) -> Iterator[Batch]:
    columns, by = scan.columns, scan.options.by
    if isinstance(slices[0], groups.ParquetSlice):
        for window in groups.windows(slices, [*columns, *by]):
            yield from whole.batches(window, columns, by) if by else values.batches(window, columns)
        return
    for piece in slices:
        for batch in piece.read_for(columns, False, [*columns, *by]):
            yield from ArrowTable(with_keys(batch, piece.file, by)).batches(range(batch.num_rows), columns, by)


def _common_type(one: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    if one == other:
        return one
    if pa.types.is_null(one) or pa.types.is_null(other):
        return other if pa.types.is_null(one) else one
    kinds = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in (one, other)]
    numeric = all(field.number for field in arrow_fields(pa.schema(zip("ab", kinds, strict=True))))
    if numeric and any(map(pa.types.is_floating, kinds)) and not all(map(pa.types.is_floating, kinds)):
        return pa.float64()
    if {*kinds} == {pa.uint64()} | {kind for kind in kinds if pa.types.is_signed_integer(kind)} != {pa.uint64()}:
        return pa.decimal128(20)
    try:
        return pa.unify_schemas([pa.schema([("x", kind)]) for kind in kinds], promote_options="permissive")[0].type
    except pa.ArrowException:
        return pa.decimal256(76, max(getattr(kind, "scale", 0) for kind in kinds)) if numeric else None
