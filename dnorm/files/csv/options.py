"""What a user can say about a CSV source, and how a source was written. Imports nothing heavy."""

import codecs
from dataclasses import dataclass

from dnorm.errors import RecipeError


def is_delimiter(mark: str) -> bool:
    return len(mark) == 1 and mark.isascii() and mark not in '"\r\n\0'


@dataclass(frozen=True)
class CsvOptions:
    """Each field is a flag of the same name. None means that it is detected."""

    delimiter: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    """Lines above the table, blank ones included."""
    decimal: str | None = None
    thousands: str | None = None
    """The empty string allows no separator."""
    na_values: tuple[str, ...] = ()
    quotes: str | None = None
    """How a quote inside a quoted cell is written: "doubled", "backslash", or "none" if no cell is quoted."""

    def __post_init__(self) -> None:
        if self.delimiter in ("\\t", "tab"):
            object.__setattr__(self, "delimiter", "\t")
        mark = self.delimiter
        if mark is not None and not is_delimiter(mark):
            raise RecipeError(f"--delimiter takes one ASCII character or 'tab', not {mark!r}.")
        if self.decimal not in (None, ".", ","):
            raise RecipeError(f"--decimal takes '.' or ',', not {self.decimal!r}.")
        if self.thousands and (self.thousands not in tuple(".,' ") or self.thousands == self.decimal):
            raise RecipeError("--thousands takes one of . , ' or a space, and must differ from --decimal.")
        if self.quotes not in (None, "doubled", "backslash", "none"):
            raise RecipeError(f"--quotes takes doubled, backslash or none, not {self.quotes!r}.")
        if (self.skip_rows or 0) < 0:
            raise RecipeError("--skip-rows cannot be negative.")
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError:
            raise RecipeError(f"--encoding {self.encoding!r} is not a known text encoding.") from None
        if self.encoding:
            object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name)


@dataclass(frozen=True)
class Dialect:
    """What CSV output keeps of its source."""

    delimiter: str = ","
    encoding: str = "utf-8"
    bom: bool = False
    newline: str = "\n"
    header: bool = True
    decimal: str = "."
    quotes: str = "doubled"
    spaced: bool = False
    """A space follows each delimiter, and is no part of the cell."""
    sep_line: bool = False
    """Excel's `sep=` line comes first."""
    tsv: bool = False
    """The file is named as TSV, so a copy named as CSV gets commas."""
    labels: tuple[tuple[str, str], ...] = ()
    """Names of columns, each with the header's own text where that differs."""
