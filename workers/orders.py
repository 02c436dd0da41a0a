"""What a worker and its child processes say to each other.

Each child has a lifeline, a socket that carries one order down and reports up, as lines of JSON.
When the worker's end closes, for any reason, the child dies.
"""

from msgspec import Struct, json

from workers.signature import Signature


class Inspect(Struct, tag=True):
    """Load an artifact with its library. If it compiles, write a plan and the parity probes."""

    artifact: str
    plan: str
    probes: str


class Verify(Struct, tag=True):
    """Hold a plan to the library's answers."""

    plan: str
    probes: str


class Serve(Struct, tag=True):
    """Be a replica."""

    artifact: str
    plan: str | None
    signature: Signature
    libraries: dict[str, str]
    address: str
    threads: int


class Started(Struct, tag=True):
    pid: int


class Inspected(Struct, tag=True):
    runtime: str
    signature: Signature
    libraries: dict[str, str]
    no_plan_reason: str


class Verified(Struct, tag=True):
    no_plan_reason: str


class Ready(Struct, tag=True):
    """The replica has answered a real prediction and is listening."""


class Failed(Struct, tag=True):
    cause: str
    traceback: str = ""

    def __str__(self) -> str:
        return f"{self.cause}\n\n{self.traceback}".strip()


class Exited(Struct, tag=True):
    """Sent by the warm parent, which alone can see how its child ended."""

    returncode: int


Order = Inspect | Verify | Serve
Outcome = Inspected | Verified | Ready | Failed
Report = Started | Outcome | Exited


def to_line(message: Order | Report) -> bytes:
    return json.encode(message) + b"\n"
