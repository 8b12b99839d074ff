"""A model as strict JSON. docs/model-format.md describes the format."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import orjson

from dnorm.errors import DnormError, ModelError
from dnorm.model.fitted import Fitted, FittedColumn, FittedStep
from dnorm.model.groups import EVERYTHING, GroupTable
from dnorm.model.interp import Interp
from dnorm.model.ops import OPS, Abs, Affine, Clip, Op
from dnorm.model.options import Options
from dnorm.model.values import Array

FORMAT = "dnorm-model"
VERSION = 1
MAX_BYTES = 1 << 30
STATS = ("count", "missing", "infinite", "invalid", "min", "max", "mean", "residual", "sd")


def dumps(fitted: Fitted) -> bytes:
    head = {
        "format": FORMAT,
        "version": VERSION,
        "options": asdict(fitted.options),
        "scans": fitted.scans,
        "reading": fitted.reading,
        "groups": fitted.groups.keys,
    }
    # A column at a time, each on a line of its own: an oversized model is refused before it fills memory.
    lines, size = [], 0
    for name, column in fitted.columns.items():
        numbers = orjson.dumps(_column_json(column), option=orjson.OPT_SERIALIZE_NUMPY)
        lines.append(b"%s: %s" % (json.dumps(name).encode(), numbers))
        check_size(size := size + len(lines[-1]), "The model")
    data = b'%s, "columns": {\n%s\n}}\n' % (
        json.dumps(head, allow_nan=False)[:-1].encode(),
        b",\n".join(lines),
    )
    check_size(len(data), "The model")
    return data


def check_size(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise ModelError(f"{name} is larger than 1 GiB, which is the limit. Use fewer groups or columns.")


def loads(data: bytes, name: str) -> Fitted:
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ModelError(f"{name} is not a dnorm model, or is damaged: it is not valid JSON ({error}).") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ModelError(f"{name} is not a dnorm model. Make one with `dnorm fit` or `model.save`.")
    version = document.get("version")
    if type(version) is int and version > VERSION:
        raise ModelError(f"{name} has format version {version}; this dnorm reads up to {VERSION}. Upgrade dnorm.")
    try:
        _require(version == VERSION, "its version is not valid")
        return _fitted(document)
    except (DnormError, AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        cause = f"{error} is missing or unknown" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise ModelError(f"The model {name} is damaged: {cause}. Restore it, or fit again.") from None


def _column_json(column: FittedColumn) -> dict[str, Any]:
    steps = [
        {"step": step.text, "ops": [{"op": type(op).__name__.lower(), **_lists(op.parameters)} for op in step.ops]}
        for step in column.steps
    ]
    return {"steps": steps, "stats": _lists(column.stats), "summaries": [_lists(s) for s in column.summaries]}


def _lists(arrays: Mapping[str, Array]) -> dict[str, Any]:
    """JSON has no NaN or infinity, so those become null, as orjson writes NaN, and "inf" and "-inf"."""
    lists: dict[str, Any] = {}
    for name, array in arrays.items():
        lists[name] = np.ascontiguousarray(array)
        if np.count_nonzero(np.isinf(array)):
            spelled = array.astype(object)
            spelled[array == np.inf], spelled[array == -np.inf] = "inf", "-inf"
            lists[name] = spelled.tolist()
    return lists


def _arrays(lists: Mapping[str, Any]) -> dict[str, Array]:
    return {name: np.array(values, np.float64) for name, values in lists.items()}


def _fitted(document: Mapping[str, Any]) -> Fitted:
    _require(document["options"].keys() == asdict(Options()).keys(), "its options are not the known ones")
    options = Options(**document["options"])
    keys = [tuple(key) for key in document["groups"]]
    groups = GroupTable(keys)
    pooled = not options.by or options.unseen == "global"
    _require(len(groups) == len(keys) > 0 and (EVERYTHING in keys) == pooled, "its groups are not valid")
    _require(all(len(key) in (0, len(options.by)) for key in keys), "a group has the wrong number of keys")
    _require(not any(isinstance(value, list | dict) for key in keys for value in key), "a key is not a scalar")
    columns = {name: _column(column, len(keys)) for name, column in document["columns"].items()}
    _require(bool(columns), "it has no columns")
    return Fitted(columns, groups, options, int(document["scans"]), dict(document["reading"]))


def _column(column: Mapping[str, Any], groups: int) -> FittedColumn:
    steps = tuple(FittedStep(str(s["step"]), tuple(_op(op, groups) for op in s["ops"])) for s in column["steps"])
    _require(bool(steps) and all(step.ops for step in steps), "a column has no steps")
    stats = _arrays(column["stats"])
    _require(not stats or all(name in stats for name in STATS), "a statistic is missing")
    _require(all(values.shape == (groups,) for values in stats.values()), "a statistic has the wrong length")
    return FittedColumn(steps, stats, [_arrays(summary) for summary in column["summaries"]])


def _op(document: Mapping[str, Any], groups: int) -> Op:
    op = OPS[document["op"]](**{name: value for name, value in document.items() if name != "op"})
    for name, values in op.parameters.items():
        _require(values.ndim == 1 + (name == "knots") and len(values) in (1, groups), f"{name} has the wrong shape")
    if isinstance(op, Affine):
        _require(not ((op.scale <= 0) | np.isinf(op.scale)).any(), "a scale is not a positive number")
    _require(not isinstance(op, Abs), "it has an op that no step makes")
    if isinstance(op, Clip):
        _require(not (op.low > op.high).any(), "a clip's bounds are the wrong way round")
    if isinstance(op, Interp):
        _require(not (op.knots[:, 1:] < op.knots[:, :-1]).any(), "the knots are out of order")
        fits = (op.used >= 0) & (op.used <= op.knots.shape[1])
        _require(bool(op.knots.size and fits.all()), "the number of knots is wrong")
    return op


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise ValueError(problem)
