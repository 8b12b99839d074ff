"""Writes tables to disk, and reads them through the real survey."""

import io
from dataclasses import dataclass

import pyarrow as pa
import pytest

from dnorm.files.csv import records, slices, survey
from dnorm.files.csv.options import CsvOptions
from dnorm.files.csv.write import write_csv
from dnorm.files.store import Location
from dnorm.files.table import File, Survey


@dataclass
class Source:
    survey: Survey

    @property
    def schema(self):
        return next(iter(self.survey.schemas.values()))

    def batches(self, numbers=(), verbatim=False):
        return [batch for part in self.survey.slices for batch in part.read_for(numbers, verbatim)]

    def columns(self, numbers=(), verbatim=False):
        return pa.Table.from_batches(self.batches(numbers, verbatim)).to_pydict()

    def stray(self, name):
        return self.schema.field(name).metadata[b"dnorm.stray"].decode()

    def written(self, numbers=(), name="out.csv"):
        sink, batches = io.BytesIO(), self.batches(numbers, verbatim=True)
        write_csv(batches, batches[0].schema, sink, self.survey.slices[0].dialect, name, first=True)
        return sink.getvalue()


@pytest.fixture
def load(tmp_path):
    def load(*contents, name="in.csv", remembered=None, keep=False, folder=None, **options):
        folder, files = folder or Location.of(tmp_path), []
        for index, content in enumerate(contents):
            data = content.encode() if isinstance(content, str) else content
            place = folder / f"{index}{name}"
            place.write(data)
            files.append(File(place, place.name, len(data), ""))
        return Source(survey.survey(files, CsvOptions(**options), remembered or {}, folder if keep else None))

    return load


@pytest.fixture
def small_pieces(monkeypatch):
    """Makes a few kilobytes behave as a large file does."""
    monkeypatch.setattr(survey, "SLICE", 1000)
    monkeypatch.setattr(records, "BLOCK", 64)
    monkeypatch.setattr(slices, "WORTH_KEEPING", 0)
