"""Corrects the signature that a model shows with what its examples and its owner say."""

from collections.abc import Sequence

from msgspec.structs import replace

from workers.dialects.sheets import fold
from workers.errors import Unservable, some_fields
from workers.runtimes.tracing import dtype_of
from workers.signature import Declaration, DeclaredField, Field, Signature


def declare(signature: Signature, declaration: Declaration, hints_only: bool = False) -> Signature:
    """Raises Unservable if the declaration does not fit the model.

    Hints overrule nothing: they name columns that have no names, and settle types that are open.
    """
    if declaration.inputs:
        signature = _declare_inputs(signature, declaration.inputs, hints_only)
    if (method := declaration.method) is not None:
        if method not in signature.methods:
            raise Unservable(f"The model has no {method}, only {', '.join(signature.methods)}.")
        signature = replace(signature, methods={method: ()} | signature.methods).for_method(method)
    settings = {
        "rounds": declaration.rounds,
        "missing": declaration.missing,
        "max_rows": declaration.max_batch_size,
    }
    return replace(signature, **{k: v for k, v in settings.items() if v is not None})


def _declare_inputs(
    signature: Signature, declared: Sequence[DeclaredField], hints_only: bool
) -> Signature:
    if signature.layout == "columns":
        return _declare_columns(signature, declared, hints_only)
    if signature.interface == "torch.jit.ScriptModule":
        return _declare_tensors(signature, declared)
    if hints_only:
        return signature
    raise Unservable("Only the inputs of a model of columns, or of TorchScript, can be declared.")


def _declare_tensors(signature: Signature, declared: Sequence[DeclaredField]) -> Signature:
    if len(declared) != len(signature.inputs):
        raise Unservable(f"The model takes {len(signature.inputs)} inputs: declare them all.")
    inputs = tuple(
        Field(said.name, said.dtype or own.dtype, own.shape if said.shape is None else said.shape)
        for own, said in zip(signature.inputs, declared, strict=True)
    )
    return replace(signature, inputs=inputs)


def _declare_columns(
    signature: Signature, declared: Sequence[DeclaredField], hints_only: bool
) -> Signature:
    fields, names = signature.inputs, [field.name for field in declared]
    if len(set(names)) < len(names):
        raise Unservable("Two columns have the same name.")
    # Columns with no names take the declared ones, unless those are Roost's own: x0, x1 and so on.
    if not signature.named and not (fields and {*names} <= {field.name for field in fields}):
        fields = fields or (Field("", "any"),) * len(declared)
        if len(declared) != len(fields):
            raise Unservable(
                f"The model takes {len(fields)} columns, and {len(declared)} are named: "
                "it has no names of its own, so give exactly its columns, in order."
            )
        fields = tuple(replace(f, name=name) for f, name in zip(fields, names, strict=True))
        signature = replace(signature, named=True)

    own, by_name = {field.name for field in fields}, {field.name: field for field in declared}
    loosely = {fold(field.name): field for field in declared if field.name not in own}
    said = [by_name.get(field.name) or loosely.get(fold(field.name)) for field in fields]
    if not hints_only and (unknown := [field.name for field in declared if field not in said]):
        raise Unservable(f"The model has no {some_fields(unknown)}.")
    pairs = zip(fields, said, strict=True)
    return replace(signature, inputs=tuple(_merge(f, s, hints_only) if s else f for f, s in pairs))


def _merge(field: Field, said: DeclaredField, hints_only: bool) -> Field:
    if field.unused:
        return field
    categories = field.categories
    if field.categorical and said.categories and said.categories != categories:
        if categories is None:
            return replace(field, dtype=dtype_of(said.categories), categories=said.categories)
        if not hints_only:  # The codes would no longer be the model's.
            raise Unservable(f"The model has its own list of categories for {field.name!r}.")
    if hints_only and (field.dtype != "any" or categories):
        narrower = (field.dtype, said.dtype) == ("float64", "float32") and not field.categorical
        return replace(field, dtype="float32") if narrower else field
    if categories is None and said.categories and not field.categorical:
        return Field(
            field.name, dtype_of(said.categories), categories=said.categories, categorical=True
        )
    return replace(field, dtype=said.dtype or field.dtype)
