"""Task graphs on the current Dask scheduler: a map, and a map whose results merge in a tree."""

from __future__ import annotations

import sys
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")
FAN_IN = 4
"""Results that one task merges. It bounds how many are alive at a time."""

Progress = Callable[[str, int], AbstractContextManager[Callable[[], None]]]
"""Given a label and a number of tasks, a context whose value is called as each one ends."""
progress: ContextVar[Progress | None] = ContextVar("progress", default=None)


@dataclass(frozen=True)
class Upstream:
    """Items that another graph computes, such as the partitions of a Dask DataFrame."""

    graph: Mapping[Any, Any]
    keys: Sequence[Any]

    def __len__(self) -> int:
        return len(self.keys)


Items = Sequence[Any] | Upstream


def current_client() -> Any:
    """The `distributed` client that would run a graph, or None."""
    if "distributed" not in sys.modules:
        return None
    from dask.base import get_scheduler

    owner = getattr(get_scheduler(), "__self__", None)
    return owner if isinstance(owner, sys.modules["distributed"].Client) else None


@contextmanager
def in_this_process() -> Iterator[None]:
    """For data that is in this process's memory: sending it to a cluster would cost more than the work."""
    token = _local.set(True)
    try:
        yield
    finally:
        _local.reset(token)


_local = ContextVar("local", default=False)


def run_all(function: Callable[[Any, Any], T], items: Items, shared: Any, label: str) -> list[T]:
    """`function(item, shared)` for each item, in order. `shared` enters the graph once."""
    if not len(items):
        return []
    return reduce_all(_Listed(function), _concatenate, items, shared, label)


def reduce_all(function: Callable[[Any, Any], T], merge: Callable[..., T], items: Items, shared: Any, label: str) -> T:
    """Merges with `merge(shared, *results)` in a fixed order, so every scheduler gives the same bits."""
    report = progress.get()
    with report(label, len(items)) if report else nullcontext(None) as advance:
        client = None if _local.get() else current_client()
        if len(items) == 1 and not isinstance(items, Upstream) and not client:
            result = merge(shared, function(items[0], shared))
            if advance:
                advance()
            return result
        return _compute(function, merge, items, shared, client, advance)  # type: ignore[no-any-return]


def _compute(function: Any, merge: Any, items: Items, shared: Any, client: Any, advance: Any) -> Any:
    import dask.config
    from dask.base import get_scheduler
    from dask.task_spec import DataNode, Task, TaskRef
    from dask.threaded import get as get_threaded

    run = uuid.uuid4().hex
    common = TaskRef(f"dnorm-shared-{run}")
    graph: dict[Any, Any] = dict(items.graph) if isinstance(items, Upstream) else {}
    graph[common.key] = DataNode(common.key, shared)
    inputs = map(TaskRef, items.keys) if isinstance(items, Upstream) else (DataNode(None, item) for item in items)
    leaves = level = [(f"dnorm-part-{run}", number) for number in range(len(items))]
    topic = run if client and advance else None
    graph |= {key: Task(key, _leaf, function, item, common, topic) for key, item in zip(leaves, inputs, strict=True)}
    while len(level) > 1 or level is leaves:
        batches = [level[start : start + FAN_IN] for start in range(0, len(level), FAN_IN)]
        level = [(f"dnorm-merge-{run}", len(graph) + number) for number in range(len(batches))]
        for key, batch in zip(level, batches, strict=True):
            graph[key] = Task(key, merge, common, *map(TaskRef, batch))
    if client:
        if topic:
            client.subscribe_topic(topic, lambda _: advance())
        try:
            return client.get(graph, level)[0]
        finally:
            if topic:
                client.unsubscribe_topic(topic)
    # Asked for no reason, Dask imports `distributed` to look for a client.
    get = get_scheduler() if dask.config.get("scheduler", None) and not _local.get() else get_threaded
    if not advance:
        return get(graph, level)[0]
    from dask.callbacks import Callback

    with Callback(posttask=lambda key, *_: key[0] == leaves[0][0] and advance()):
        return get(graph, level)[0]


def _leaf(function: Callable[[Any, Any], T], item: Any, shared: Any, topic: str | None) -> T:
    result = function(item, shared)
    if topic:
        from distributed import get_worker

        get_worker().log_event(topic, 1)
    return result


@dataclass(frozen=True)
class _Listed:
    function: Callable[[Any, Any], Any]

    def __call__(self, item: Any, shared: Any) -> list[Any]:
        return [self.function(item, shared)]


def _concatenate(shared: Any, *lists: list[T]) -> list[T]:
    return [item for items in lists for item in items]
