"""The life of a worker's child, spawned or forked: read one order, carry it out, report."""

import os
import socket
import sys
import traceback
from importlib import import_module
from pathlib import Path
from typing import NoReturn

import numpy as np
from msgspec import json

from workers.errors import Unservable, summarise
from workers.lifeline import die_when_closed
from workers.orders import (
    Cut,
    Failed,
    Inspect,
    Order,
    ReadParquet,
    Ready,
    Report,
    RunPiece,
    Serve,
    Started,
    Verify,
    to_line,
)
from workers.replica.inspection import inspect, verify
from workers.replica.parquet import convert_to_json
from workers.replica.server import serve
from workers.servers.spec import Server


def obey(lifeline: socket.socket) -> NoReturn:
    """Carry out the order that comes down the lifeline, and exit."""

    def report(message: Report) -> None:
        lifeline.sendall(to_line(message))

    # The worker takes a closed lifeline for this process's end, so no grandchild may hold it.
    lifeline.set_inheritable(False)
    os.register_at_fork(after_in_child=lifeline.close)
    np.seterr(all="ignore")  # A caller's NaN or overflow is no news for the log.
    status = 1
    try:
        report(Started(os.getpid()))
        with lifeline.makefile("rb") as lines:
            order: Order = json.decode(lines.readline(), type=Order)
        die_when_closed(lifeline.fileno())
        match order:
            case ReadParquet():
                convert_to_json(Path(order.file))
                report(Ready())
            case Inspect():
                report(inspect(order))
            case Verify():
                report(verify(order))
            case Serve(server=Server()):
                import_module("workers.servers.relay").serve(order, report)
            case Serve():
                serve(order, report)
            case Cut():
                report(import_module("workers.batch.running").cut(order))
            case RunPiece():
                import_module("workers.batch.running").run(order, report)
        status = 0
    except Unservable as error:
        trace = "".join(traceback.format_exception(error.__cause__)) if error.__cause__ else ""
        report(Failed(str(error), trace))
    except BaseException as error:
        report(Failed(f"The model failed ({summarise(error)}).", traceback.format_exc()))
    finally:
        sys.stdout.flush()
        os._exit(status)  # Neither a model's threads nor the warm parent's loop may go on.
