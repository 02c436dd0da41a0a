"""What a worker and its child processes say to each other.

Each child has a lifeline, a socket that carries one order down and reports up, as lines of JSON.
When the worker's end closes, for any reason, the child dies.
"""

from typing import Any

from msgspec import Struct, json

from workers.batch.spec import Batch, Piece
from workers.explain.spec import Spec
from workers.servers.spec import Server
from workers.signature import Declaration, Signature

THREAD_CAPS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
"""The variables that hold a child's libraries to its share of the cores."""


class Source(Struct, frozen=True, omit_defaults=True):
    """What to load from an artifact. Paths are relative to its folder."""

    file: str
    format: str
    code: str = ""
    """A folder of modules that the model imports, besides the artifact's and the file's own."""

    # For a SavedModel.
    tags: tuple[str, ...] = ("serve",)
    warm_up: bool = True

    # For XGBoost's own file: whether it is loaded as a booster, even if a wrapper saved it.
    bare: bool = False

    # For a Hugging Face model.
    task: str = ""
    trusts_code: bool = False
    image_prefixes: dict[str, str] = {}


class ReadParquet(Struct, tag=True):
    """Replace a Parquet file of examples with one that needs no library to read."""

    file: str


class Inspect(Struct, tag=True):
    """Load an artifact with its library. If it compiles, write a plan and the parity probes."""

    artifact: str
    source: Source
    stated: Declaration
    """What the artifact says of its own inputs, as MLflow's do."""
    declaration: Declaration
    """What the model's owner says, which overrules that."""
    examples: str | None
    plan: str
    probes: str


class Verify(Struct, tag=True):
    """Hold a plan to the library's answers."""

    plan: str
    probes: str
    signature: Signature


class Serve(Struct, tag=True):
    """Be a replica."""

    artifact: str
    source: Source
    plan: str | None
    signature: Signature
    name: str
    """The endpoint's id. Some dialects' replies carry it, and the version."""
    version: str
    address: str
    """The path of the socket at which it is handed its links."""
    threads: int
    scratch: str
    """An empty folder of its own."""
    explanation_spec: Spec | None
    """None if explanations are disabled."""
    server: Server | None = None


class Cut(Struct, tag=True):
    """Cut a batch job's files, each a path and its URI, into pieces of about this size."""

    batch: Batch
    files: list[tuple[str, str]]
    piece_bytes: int


class RunPiece(Struct, tag=True):
    """Ask the replica at an address about a piece's rows, and write what it says in a folder."""

    batch: Batch
    piece: Piece
    address: str
    folder: str


class Pieces(Struct, tag=True):
    """The answer to Cut."""

    pieces: list[Piece]


class Progress(Struct, tag=True):
    """The rows of RunPiece so far."""

    succeeded: int = 0
    failed: int = 0
    done: bool = False


class Started(Struct, tag=True):
    """Every child's first word. A worker has no other way to learn the id of a fork."""

    pid: int


class Inspected(Struct, tag=True):
    """The answer to Inspect. A plan that it has is yet to be verified."""

    runtime: str
    signature: Signature
    example_counts: dict[str, int]
    no_plan_reason: str
    is_repeatable: bool
    memory_mb: int
    has_plan: bool


class Verified(Struct, tag=True):
    """The answer to Verify. With no reason, the plan has passed."""

    no_plan_reason: str


class Ready(Struct, tag=True):
    """From a replica: it has answered a real prediction, and is listening."""

    explanations: dict[str, Any] = {}


class Unwell(Struct, tag=True):
    """From a server's replica: it should get no requests until it is Ready again."""


class Vacant(Struct, tag=True):
    """From a replica: every link that it has been handed is closed."""

    links: int


class Failed(Struct, tag=True):
    cause: str
    traceback: str = ""

    def __str__(self) -> str:
        return f"{self.cause}\n\n{self.traceback}".strip()


class Exited(Struct, tag=True):
    """Sent by the warm parent, which alone can see how its child ended."""

    returncode: int


Order = ReadParquet | Inspect | Verify | Serve | Cut | RunPiece
Outcome = Inspected | Verified | Ready | Unwell | Pieces | Progress | Failed
Report = Started | Outcome | Vacant | Exited


def to_line(message: Order | Report) -> bytes:
    return json.encode(message) + b"\n"
