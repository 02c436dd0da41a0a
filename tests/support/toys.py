"""A model that misbehaves on request. This file is shipped beside it, as a user's code would be."""

import ctypes
import os
import time
from pathlib import Path

ECHO, SLEEP, RAISE, EXIT, HANG, PRINT, COUNT, PID, SECRETS, CRASH, DAWDLE = range(2, 13)


class Toy:
    """Each row is a command and a number."""

    n_features_in_ = 2

    def __init__(
        self, offset=0, load_s=0, broken_if=None, always_raises=False, ballast_mb=0, call_s=0
    ):
        self.call_s = call_s
        self.ballast_mb = ballast_mb
        self.offset = offset
        self.load_s = load_s
        self.broken_if = broken_if
        self.always_raises = always_raises
        self.calls = 0

    def __setstate__(self, state):
        vars(self).update(state)
        time.sleep(self.load_s)
        self.ballast = b"x" * (self.ballast_mb << 20)
        if self.broken_if and Path(self.broken_if).exists():
            raise RuntimeError("the toy is broken")

    def predict(self, rows):
        if self.always_raises:
            raise KeyError("a variable is missing")
        self.calls += 1
        return [self._obey(*row) for row in rows]

    def _obey(self, command, number):
        actions = {
            SLEEP: lambda: time.sleep(number),
            DAWDLE: lambda: time.sleep(self.call_s),
            RAISE: lambda: 1 / 0,
            EXIT: lambda: os._exit(int(number)),
            HANG: lambda: ctypes.PyDLL(None).sleep(3600),  # It keeps the GIL, as native code may.
            CRASH: lambda: ctypes.string_at(0),
            PRINT: lambda: print(f"the toy says \x1b[31m{number}"),
            COUNT: lambda: self.calls,
            PID: os.getpid,
            SECRETS: lambda: sum(name.startswith("ROOST") for name in os.environ),
        }
        result = actions.get(command, lambda: None)()
        return number + self.offset if result is None else result
