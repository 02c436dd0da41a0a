"""A model's metadata: its signatures, as TF Serving shows a SavedModel's."""

from typing import Any

from workers.dialects import codec, fitting, json_text
from workers.dialects.base import Describing, Served
from workers.link import CallHead
from workers.signature import DEFAULT_SIGNATURE, Signature, Tensor


def signature_defs(signature: Signature) -> dict[str, Any]:
    """A `SignatureDefMap`, as protobuf's JSON."""
    methods = {DEFAULT_SIGNATURE: signature.default_method} | {
        name: name for name in signature.methods
    }
    definitions = signature.signature_defs or {
        name: fitting.describe(signature, method) for name, method in methods.items()
    }
    saved = bool(signature.signature_defs)
    return {
        "signature_def": {
            name: {
                "inputs": {each.name: _info(each, saved) for each in definition.inputs},
                "outputs": {each.name: _info(each, saved) for each in definition.outputs},
                "method_name": definition.method_name,
                "defaults": {},
            }
            for name, definition in definitions.items()
        }
    }


def _info(tensor: Tensor, saved: bool) -> dict[str, Any]:
    foreign = saved and tensor.dtype not in codec.WIRE_TYPES
    dims = [{"size": str(-1 if size is None else size), "name": ""} for size in tensor.shape or ()]
    return {
        "dtype": f"DT_{tensor.dtype.upper()}"
        if foreign
        else codec.wire_type(tensor.dtype).tensorflow,
        "tensor_shape": {"dim": dims, "unknown_rank": tensor.shape is None},
        "name": tensor.node if saved else f"{tensor.name}:0",
    }


class MetadataDialect(Describing):
    def __init__(self, signature: Signature, head: CallHead, served: Served) -> None:
        spec = {"name": served.name, "signature_name": "", "version": served.version}
        metadata = {"signature_def": signature_defs(signature)}
        self.answer = json_text.write({"model_spec": spec, "metadata": metadata})
