"""The calls that a model answers besides Vertex's own: the URL of each, and its dialect.

A verb names one kind of call. The gateway finds it from the URL and sends it over the link, and the
replica finds the dialect from it. Both read this table, so it imports no dialect itself.
"""

from typing import NamedTuple


class Verb(NamedTuple):
    dialect: str
    """In `workers.dialects`: what makes a `Dialect` from a signature, a `CallHead` and a `Served`.
    It is imported at first use. Empty if the gateway answers by itself."""
    request: str = ""
    """An HTTP method and a pattern for the path. The group `model` is the endpoint's id, which is
    otherwise the body's "model". The group `version` or `label` pins a deployed model."""
    predicts: bool = True
    """False for a call that only describes the model, may stream, or never passes a gateway."""


TEXT = "text.dialect_for"
"""The dialect of the verbs that only text models have. It depends on the model's task."""

_TFSERVING = (
    r"/v1/models/(?P<model>[^/:]+)"
    r"(?:/versions/(?P<version>[0-9]{1,19})|/labels/(?P<label>[^/:]+))?"
)
_V2 = r"/v2/models/(?P<model>[^/]+)(?:/versions/(?:(?P<version>[0-9]+)|(?P<label>[^/]+)))?"
_OPENAI = "(?:/dashscope/compatible-mode)?/v1"

VERBS = {
    # Open Inference
    "oip.infer": Verb("open_inference.infer.InferDialect", f"POST {_V2}/infer/?"),
    "oip.metadata": Verb("open_inference.metadata.MetadataDialect", f"GET {_V2}/?", False),
    "oip.config": Verb("open_inference.metadata.MetadataDialect", f"GET {_V2}/config/?", False),
    "oip.ready": Verb("", f"GET {_V2}/ready/?", False),
    # TF Serving
    "tfserving.predict": Verb("tfserving.predict.PredictDialect", f"POST {_TFSERVING}:predict"),
    "tfserving.classify": Verb("tfserving.examples.RestDialect", f"POST {_TFSERVING}:classify"),
    "tfserving.regress": Verb("tfserving.examples.RestDialect", f"POST {_TFSERVING}:regress"),
    "tfserving.metadata": Verb(
        "tfserving.metadata.MetadataDialect", f"GET {_TFSERVING}/metadata", False
    ),
    "tfserving.status": Verb("", f"GET {_TFSERVING}", False),
    "tfserving.grpc.Predict": Verb("tfserving.grpc.PredictDialect"),
    "tfserving.grpc.Classify": Verb("tfserving.examples.GrpcDialect"),
    "tfserving.grpc.Regress": Verb("tfserving.examples.GrpcDialect"),
    "tfserving.grpc.GetModelMetadata": Verb("tfserving.grpc.MetadataDialect", predicts=False),
    # Text
    "chat": Verb(TEXT, f"POST {_OPENAI}/chat/completions", False),
    "openai.embeddings": Verb(TEXT, f"POST {_OPENAI}/embeddings"),
    "openai.rerank": Verb(TEXT, f"POST {_OPENAI}/rerank"),
    "dashscope.rerank": Verb(
        TEXT, "POST /dashscope/api/v1/services/rerank/text-rerank/text-rerank"
    ),
    "lindorm.infer": Verb(TEXT, "POST /v1/ai/models/(?P<model>[^/]+)/infer"),
    # Between a batch job and its own replica.
    "batch.packed": Verb("packed.PackedDialect", predicts=False),
    # It has a URL like Vertex's other calls, and a dialect of its own.
    "directPredict": Verb("direct.DirectDialect"),
}
