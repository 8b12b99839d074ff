"""What the sweep measures, as data. Each row differs from a base case in as little as it can. Touches nothing."""

from dataclasses import dataclass, replace

from ..data import FILE_ROWS
from .sets import Set

SMALL = 1000
BASE = ("zscore", "robust")


@dataclass(frozen=True)
class Row:
    name: str
    work: str  # memory or estimator; on files: run, command, help, compile or growth
    method: str
    form: str = "pandas"  # a key of memory.CONTAINERS, or parquet or csv
    kind: str = "dense"  # of Set
    share: float = 1  # of --rows; 0 for the small size
    columns: int = 8
    group_rows: int = 0  # rows in a group, where it is not the usual 1,000 groups
    part_rows: int = 0  # rows in a file or partition, where it is not the usual few parts
    grouped: bool = False
    inverse: bool = False
    cluster: bool = False
    peer: str = "polars"  # on files
    tenth: tuple = ()  # for growth, the fields of the Set that the smaller run divides by ten

    def set(self, large):
        rows = max(round(large * self.share), 20) if self.share else SMALL
        groups = rows // self.group_rows if self.group_rows else min(rows // 1000, 1000)
        usual = max(4, rows // FILE_ROWS) if self.share and self.form in ("parquet", "dask-frame", "dask-array") else 1
        parts = max(rows // self.part_rows, 1) if self.part_rows else usual
        return Set(self.kind, rows, self.columns, max(groups, 10) * self.grouped, parts)


def sizes(name, *given, **rest):
    large = Row(f"{name}/large", *given, **rest)
    return [replace(large, name=f"{name}/small", share=0), large]


POSITIVE = {"kind": "positive"}
SLOW = POSITIVE | {"share": 1 / 8}  # for the peer's sake
METHODS = {
    **{name: {} for name in "zscore minmax meannorm maxabs unitnorm robust mad sigmaclip winsorize symlog".split()},  # noqa: SIM905
    **dict.fromkeys(("clip(0.5, 2)", "log", "log1p", "sigmoid", "tanh"), POSITIVE),
    "quantile": {"share": 1 / 2},
    "boxcox": SLOW,
    "yeojohnson": SLOW,
}
WAYS = {"forward": {}, "inverse": {"inverse": True}, "grouped": {"grouped": True}}
ESTIMATORS = ["zscore", "minmax", "maxabs", "robust", "quantile", "yeojohnson", "row_norm"]
FORMS = ("parquet", "csv")
ON_FILES = {f"{work}-{form}": {"work": work, "form": form} for work in ("run", "command") for form in FORMS}
ON_DASK = {form: {"work": "memory", "form": form} for form in ("dask-frame", "dask-array")}
IN_MEMORY = {form: {"work": "memory", "form": form} for form in ("pandas", "numpy-c", "numpy-f", "arrow")}
JOBS = {
    "inverse": {"method": "zscore", "inverse": True},
    "log1p-zscore": {"method": "log1p | zscore"} | POSITIVE,
    "quantile": {"method": "quantile", "peer": "sklearn", "share": 1 / 2},
    "row_norm": {"method": "row_norm"},
}
# Each shape: its fields, and the forms that hold it.
SHAPES = {
    "wide": ({"columns": 5000, "share": 8 / 5000}, ["pandas", "parquet"]),
    "tiny-parts": ({"part_rows": 20, "share": 1 / 10}, ["dask-frame", "parquet"]),
    "mostly-null": ({"kind": "mostly-null"}, ["pandas", "parquet"]),
    "sorted": ({"kind": "sorted"}, ["pandas", "parquet"]),
    "float32": ({"kind": "float32"}, ["pandas", "parquet"]),
    "dtypes": ({"kind": "some-null"}, ["nullable", "arrow-dtypes"]),
    "decimal": ({"kind": "decimal"}, ["arrow", "parquet"]),
    "long-keys": ({"kind": "long-keys", "grouped": True}, ["pandas", "parquet"]),
}
# Where the usual peer would take minutes.
EXCEPTIONS = {
    "boxcox/grouped": {"share": 1 / 40},
    "yeojohnson/grouped": {"share": 1 / 40},
    "wide/parquet/robust": {"peer": "sklearn"},
    "tiny-parts/dask-frame/robust": {"share": 1 / 100},
}
GROWTH = {
    "rows": {"share": 5, "tenth": ("rows", "parts")},
    "columns": {"columns": 1000, "share": 1 / 40, "tenth": ("columns",)},
    "groups": {"grouped": True, "group_rows": 20, "tenth": ("groups",)},
    "files": {"part_rows": 20, "share": 1 / 20, "tenth": ("rows", "parts")},
}


def rows():
    for method, fields in METHODS.items():
        for way, more in WAYS.items():
            where = f"{method.partition('(')[0]}/{way}"
            yield from sizes(f"method/{where}", "memory", method, **fields | more | EXCEPTIONS.get(where, {}))
    for method in ESTIMATORS:
        yield from sizes(f"estimator/{method}", "estimator", method, **METHODS.get(method, {}))
    for name, fields in (IN_MEMORY | ON_DASK | ON_FILES).items():
        for method in BASE:
            yield from sizes(f"threads/{name}/{method}", method=method, **fields)
    for name, fields in JOBS.items():
        yield Row(f"job/{name}/large", "command", form="parquet", **fields)
    for name, (fields, forms) in SHAPES.items():
        for form in forms:
            for method in BASE:
                work = "run" if form == "parquet" else "memory"
                where = f"{name}/{form}/{method}"
                yield Row(f"shape/{where}/large", work, method, form, **fields | EXCEPTIONS.get(where, {}))
    for name, fields in GROWTH.items():
        yield from (Row(f"growth/{name}/{method}", "growth", method, "parquet", **fields) for method in BASE)
    yield Row("start/help", "help", "", "parquet", share=0)
    yield from (Row(f"start/script/{form}", "command", "zscore", form, share=0, peer="sklearn") for form in FORMS)
    for form, method in (("parquet", "zscore"), ("parquet", "robust"), ("csv", "zscore")):
        # Enough distinct values for the kernels that a large file needs.
        yield Row(f"start/compile/{form}/{method}", "compile", method, form, share=1 / 20)
    for name, fields in (ON_DASK | ON_FILES).items():
        for method in BASE if name != "command-csv" else ():
            yield from sizes(f"cluster/{name}/{method}", method=method, cluster=True, peer="dask-ml", **fields)


ROWS = list(rows())
