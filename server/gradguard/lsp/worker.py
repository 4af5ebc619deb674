"""The one thread that parses and analyses, so that the event loop is always free to answer."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from gradguard.analysis import Cancelled

T = TypeVar("T")
IsCancelled = Callable[[], bool]

_STACK_BYTES = 64 * 1024 * 1024  # the analysis recurses deeply


class Worker:
    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1, "gradguard-worker")
        self._background: set[threading.Event] = set()
        usual = threading.stack_size(_STACK_BYTES)
        self._executor.submit(int).result()  # starts the thread
        threading.stack_size(usual)

    async def run(
        self,
        work: Callable[[IsCancelled], T],
        stop: threading.Event | None = None,
        *,
        in_background: bool = False,
    ) -> T:
        """Raises `Cancelled` if `stop` is set meanwhile, even if the work was finished by then.

        Work `in_background` is stopped like that as soon as any other work comes.
        """
        stop = stop or threading.Event()
        if in_background:
            self._background.add(stop)
        else:
            self.stop_background_work()
        try:
            result = await asyncio.wrap_future(self._executor.submit(work, stop.is_set))
        except asyncio.CancelledError:
            stop.set()
            raise
        finally:
            self._background.discard(stop)
        if stop.is_set():
            raise Cancelled
        return result

    def stop_background_work(self) -> None:
        for stop in self._background:
            stop.set()
