"""One run at a time for a destination, on any store.

A run holds the highest-numbered claim file, and rewrites it as a heartbeat. The next run creates the
next number, which only one can, once it has seen that the holder is dead: at once on the same machine,
and otherwise when the heartbeat has stopped.
"""

from __future__ import annotations

import json
import os
import socket
import threading
import time
import uuid
from contextlib import suppress
from typing import Any

import psutil

from dnorm.errors import OutputError, StorageError
from dnorm.files.store import Location

HEARTBEAT = 3.0
PATIENCE = 20.0


class Claim:
    def __init__(self, stage: Location, destination: Location) -> None:
        self.stage, self.destination = stage, destination
        self.owner = {
            "machine": _machine(),
            "pid": os.getpid(),
            "since": _started(os.getpid()),
            "run": uuid.uuid4().hex,
        }
        self.number = self._highest() + 1
        if self.number > 1:
            self._await_death(self._place(self.number - 1))
        self.place = self._place(self.number)
        if not self.place.write_new(self._beat()):
            raise self._taken()
        self._stop = threading.Event()
        self._heart = threading.Thread(target=self._live, name="dnorm-claim", daemon=True)
        self._heart.start()

    def check(self) -> None:
        """Refuses to go on if this run was taken for dead."""
        if self._highest() != self.number or _owner(self.place.read()).get("run") != self.owner["run"]:
            raise self._taken()

    def stop(self) -> None:
        self._stop.set()
        self._heart.join()

    def release(self) -> None:
        """For a stage that stays: the next run need not wait."""
        self.stop()
        with suppress(StorageError, OutputError):
            self.check()
            self.place.write(b'{"released": true}')

    def _live(self) -> None:
        while not self._stop.wait(HEARTBEAT):
            with suppress(StorageError):
                if self.place.exists():
                    self.place.write(self._beat())

    def _beat(self) -> bytes:
        return json.dumps(self.owner | {"beat": time.time()}).encode()

    def _place(self, number: int) -> Location:
        return self.stage / f"{number}.claim"

    def _highest(self) -> int:
        return max((int(name.split(".")[0]) for name in self.stage.names() if name.endswith(".claim")), default=0)

    def _await_death(self, place: Location) -> None:
        first = place.read()
        owner = _owner(first)
        if owner.get("released"):
            return
        if owner.get("machine") == self.owner["machine"]:
            if _started(owner["pid"]) == owner["since"]:
                raise self._taken()
            return
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            time.sleep(HEARTBEAT / 3)
            if not place.exists() or place.read() != first:
                raise self._taken()

    def _taken(self) -> OutputError:
        return OutputError(f"Another run is writing {self.destination}. Wait for it, or choose another destination.")


def _owner(data: bytes) -> dict[str, Any]:
    try:
        return dict(json.loads(data))
    except ValueError:
        return {}


def _machine() -> str:
    """Containers can share a host name and not their process ids."""
    namespace = os.readlink("/proc/self/ns/pid") if os.path.exists("/proc/self/ns/pid") else ""
    return f"{socket.gethostname()} {psutil.boot_time():.0f} {namespace}"


def _started(pid: int) -> float | None:
    try:
        process = psutil.Process(pid)
        return (
            None if process.status() == psutil.STATUS_ZOMBIE else round(process.create_time() - psutil.boot_time(), 1)
        )
    except psutil.NoSuchProcess:
        return None
