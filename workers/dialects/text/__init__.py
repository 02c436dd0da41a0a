"""The dialects of text models. Each vendor's module has one for each task that it knows."""

from collections.abc import Mapping

from workers.dialects.base import Dialect, Served
from workers.dialects.text import lindorm, openai, vertex
from workers.dialects.text.base import TextDialect
from workers.errors import BadRequest
from workers.link import CallHead
from workers.signature import Signature

ByTask = Mapping[str | None, type[TextDialect]]

_VERTEX: ByTask = {"embed": vertex.Embed, "rerank": vertex.Rerank, "generate": vertex.Generate}
_BY_VERB: dict[str, ByTask] = {
    **dict.fromkeys(["predict", "rawPredict", "streamRawPredict"], _VERTEX),
    "lindorm.infer": {
        "embed": lindorm.Embed,
        "rerank": lindorm.Rerank,
        "generate": lindorm.Generate,
    },
    "openai.embeddings": {"embed": openai.Embeddings},
    "openai.rerank": {"rerank": openai.Rerank},
    "dashscope.rerank": {"rerank": openai.DashScopeRerank},
    "chat": {"generate": openai.Chat},
}
_DOES: dict[str | None, str] = {
    "embed": "embeds",
    "rerank": "reranks",
    "generate": "generates text",
}


def dialect_for(signature: Signature, head: CallHead, served: Served) -> Dialect:
    by_task = _BY_VERB[head.verb]
    if signature.task not in by_task:
        wanted = " or ".join(map(_DOES.__getitem__, by_task))
        own = _DOES[signature.task] if signature.task else "is not a text model: call :predict"
        raise BadRequest(f"This call is for a model that {wanted}, and this one {own}")
    return by_task[signature.task](signature, head, served)
