"""What a version takes and gives."""

from typing import Literal

from msgspec import Struct


class Field(Struct, frozen=True, omit_defaults=True):
    """One column or tensor."""

    name: str
    dtype: str
    """A NumPy name such as "float32", or "string", or "object" for a JSON value."""
    shape: tuple[int | None, ...] = ()
    """The shape of one instance's value. None is a size that the caller chooses."""


class Signature(Struct, frozen=True, kw_only=True, rename="camel"):
    interface: str
    """The class whose answers are given, such as "xgboost.XGBClassifier"."""
    layout: Literal["columns", "tensors"]
    inputs: tuple[Field, ...]
    named: bool = True
    """False where the model knows its inputs by position, and the names are Roost's."""
    methods: dict[str, tuple[Field, ...]]
    """The outputs of each method. The first method is the default."""
    classes: tuple[str | int | float | bool, ...] | None = None
    independent_rows: bool = False
    """Whether a row's answer is known not to depend on the rows beside it."""
    batch_size: int | None = None
    """The only number of rows that the model takes, if it is that strict."""

    @property
    def default_method(self) -> str:
        return next(iter(self.methods))
