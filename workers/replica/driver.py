"""Runs a replica's event loop, and steps out of it for the calls that cannot be made inside.

A model is always called by the main thread, as its own script would call it. To hand each call to
another thread would wake two cores, which takes as long as a small model does.
"""

from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import uvloop


class _Errand(NamedTuple):
    work: Callable[[], Any]
    then: Callable[[Any], None]
    is_slow: bool


class Driver:
    def __init__(self) -> None:
        self._loop = uvloop.new_event_loop()
        self._stand_in = ThreadPoolExecutor(1, initializer=partial(np.seterr, **np.geterr()))
        self._errand: _Errand | None = None

    def run(self, main: Coroutine[Any, Any, None]) -> None:
        task = self._loop.create_task(main)
        task.add_done_callback(lambda _: self._loop.stop())
        while not task.done():
            self._loop.run_forever()
            errand, self._errand = self._errand, None
            if errand:
                with self._kept_going() if errand.is_slow else nullcontext():
                    result = errand.work()
                self._loop.call_soon(errand.then, result)
        task.result()

    def step_out(self, work: Callable[[], Any], then: Callable[[Any], None], is_slow: bool) -> None:
        """`work` may run a loop of its own, and `then` gets its result in this one."""
        self._errand = _Errand(work, then, is_slow)
        self._loop.stop()

    @contextmanager
    def _kept_going(self) -> Iterator[None]:
        running = self._stand_in.submit(self._loop.run_forever)
        yield
        self._loop.call_soon_threadsafe(self._loop.stop)
        running.result()
