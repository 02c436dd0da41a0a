"""What a version takes and gives, and what its owner may say about that."""

from functools import cached_property
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

Scalar = str | int | float | bool

Dtype = Literal[
    "float16", "float32", "float64",
    "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64",
    "bool", "string", "datetime", "datetime_utc", "any",
]  # fmt: skip
"""`any` is a JSON value, passed on as it came."""

Task = Literal["embed", "rerank", "generate"]

DEFAULT_SIGNATURE = "serving_default"

Positive = Annotated[int, Meta(ge=1)]


class Field(Struct, frozen=True, omit_defaults=True):
    """One column or tensor."""

    name: str
    dtype: str
    shape: tuple[int | None, ...] = ()
    """The shape of one instance's value. None is a size that the caller chooses."""
    categories: tuple[Scalar, ...] | None = None
    """The values that the model has seen."""
    categorical: bool = False
    """Whether the model takes it as pandas' `category`, whose codes follow `categories`."""
    unused: bool = False
    """The model drops it, so an object may leave it out."""
    typical: Scalar | None = None
    """What the model kept of its training values: a scaler's centre, or an imputer's fill."""


def is_number(field: Field) -> bool:
    return field.dtype.startswith("float") and not field.categorical


class Tensor(Struct, frozen=True):
    """An input or output with all its axes, which need not begin with one of rows."""

    name: str
    dtype: str
    shape: tuple[int | None, ...] | None
    """None if even its rank is free."""
    node: str = ""


class SignatureDef(Struct, frozen=True, rename="camel"):
    """One of a SavedModel's methods. Each has inputs of its own, whose shapes are only advice."""

    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    method_name: str
    independent_rows: bool = False


def row_fields(tensors: tuple[Tensor, ...]) -> tuple[Field, ...]:
    return tuple(Field(each.name, each.dtype, (each.shape or ())[1:]) for each in tensors)


class Signature(Struct, frozen=True, kw_only=True, rename="camel", dict=True):
    interface: str
    """The class whose answers are given, such as "xgboost.XGBClassifier"."""
    task: Task | None = None
    """Only a text model has one. `workers/texts.py` has the inputs and outputs of each."""
    takes_images: bool = False
    layout: Literal["columns", "tensors", "body"]
    """`body` is for a predictor, which reads the request itself."""
    inputs: tuple[Field, ...]
    named: bool = True
    """False where the model knows its inputs by position, and the names are Roost's."""
    methods: dict[str, tuple[Field, ...]]
    """The outputs of each method. The first method is the default."""
    classes: tuple[Scalar, ...] | None = None
    rounds: tuple[int, int] | None = None
    """The boosting rounds that answer: from the first up to, but without, the second."""
    missing: float | None = None
    """A number that also means missing."""
    independent_rows: bool = False
    """Whether a row's answer is known not to depend on the rows beside it."""
    batch_size: int | None = None
    """The only number of rows that the model takes, if it is that strict."""
    max_rows: int | None = None
    """The most rows that the model may be given at once."""
    signature_defs: dict[str, SignatureDef] = {}

    @property
    def default_method(self) -> str:
        return next(iter(self.methods))

    # These are kept, since a request would else cost as much again for a model of many columns.
    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(field.name for field in self.inputs)

    @cached_property
    def takes_only_numbers(self) -> bool:
        return all(map(is_number, self.inputs))

    def for_method(self, method: str) -> "Signature":
        """The same with that method's inputs, which differ only in a SavedModel."""
        if (own := self.signature_defs.get(method)) is None:
            return self
        return replace(self, inputs=row_fields(own.inputs), independent_rows=own.independent_rows)


class DeclaredField(Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    dtype: Dtype | None = None
    categories: tuple[Scalar, ...] | None = None
    shape: tuple[Positive | None, ...] | None = None
    """For TorchScript, whose file has no shapes."""


class Declaration(Struct, frozen=True, forbid_unknown_fields=True, rename="camel"):
    """What the model's owner says. It overrules what is read from the model or its examples."""

    inputs: tuple[DeclaredField, ...] = ()
    method: str | None = None
    rounds: tuple[Annotated[int, Meta(ge=0)], Positive] | None = None
    missing: float | None = None
    predictor: Annotated[str, Meta(pattern=r"^\w+(\.\w+)+$")] | None = None
    max_batch_size: Positive | None = None
    """The most rows in a call. It also says that a SavedModel's rows of strings are independent."""
    tags: tuple[str, ...] = ("serve",)
    warm_up: bool = True
    task: Task | None = None
    trust_remote_code: bool = False
    image_prefixes: dict[str, Annotated[str, Meta(pattern="^(file|https?)://")]] = {}
    """The URIs that callers may name images under, each with where it really is."""
