"""A model's metadata, and Triton's configuration of it."""

from typing import Any

from workers.dialects import fitting, json_text
from workers.dialects.base import Describing, Served
from workers.dialects.open_inference.replies import describe
from workers.dialects.vertex import check_method
from workers.link import CallHead
from workers.signature import Signature, Tensor


class MetadataDialect(Describing):
    def __init__(self, signature: Signature, head: CallHead, served: Served) -> None:
        method = check_method(head.method or signature.default_method, signature)
        definition = fitting.describe(signature, method)
        inputs, outputs = (
            list(map(_describe, each)) for each in (definition.inputs, definition.outputs)
        )
        described: dict[str, Any] = {"name": served.name, "platform": signature.interface}
        if head.verb == "oip.config":  # Triton's spelling of the same.
            inputs, outputs = (list(map(_as_config, each)) for each in (inputs, outputs))
            described |= {"max_batch_size": 0, "input": inputs, "output": outputs}
        else:
            described |= {"inputs": inputs, "outputs": outputs}
        self.answer = json_text.write(described)


def _describe(tensor: Tensor) -> dict[str, Any]:
    shape = [
        -1 if size is None else size
        for size in (None,) * (tensor.shape is None) + (tensor.shape or ())
    ]
    return describe(tensor.name, tensor.dtype, shape)


def _as_config(entry: dict[str, Any]) -> dict[str, Any]:
    kind = entry["datatype"].replace("BYTES", "STRING")
    return {"name": entry["name"], "data_type": f"TYPE_{kind}", "dims": entry["shape"]}
