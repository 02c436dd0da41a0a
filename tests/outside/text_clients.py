"""LangChain's Lindorm client and OpenAI's, against the endpoints `embed`, `rerank` and `causal`."""

import json
import sys
from pathlib import Path

import numpy as np
import openai
from langchain_core.documents import Document
from langchain_lindorm_integration import LindormAIEmbeddings
from langchain_lindorm_integration.reranker import LindormAIRerank

url, key, folder, asked = sys.argv[1:]
answers = json.loads(Path(folder, "answers.json").read_text())
texts, prompts = (json.loads(asked)[name] for name in ("texts", "prompts"))
order = np.argsort(answers["rerank"])[::-1].tolist()

access = {"endpoint": url, "username": "anyone", "password": key}
embeddings = LindormAIEmbeddings(**access, model_name="embed")
np.testing.assert_allclose(embeddings.embed_documents(texts), answers["embed"], atol=1e-5)
np.testing.assert_allclose(embeddings.embed_query(texts[0]), answers["embed"][0], atol=1e-5)
best = LindormAIRerank(**access, model_name="rerank").compress_documents(
    [*map(Document, texts)], texts[0]
)
assert [each.page_content for each in best] == [texts[at] for at in order[: len(best)]] != []

client = openai.OpenAI(base_url=f"{url}/v1", api_key=key, max_retries=0)
assert {"embed", "causal"} <= {model.id for model in client.models.list()}
reply = client.embeddings.create(model="embed", input=texts)
np.testing.assert_allclose([each.embedding for each in reply.data], answers["embed"], atol=1e-5)
assert reply.usage.prompt_tokens > 256

chat = {"model": "causal", "messages": [{"role": "user", "content": prompts[0]}], "max_tokens": 16}
whole = client.chat.completions.create(**chat, temperature=0)
assert (whole.choices[0].message.content, whole.usage.completion_tokens) == (
    answers["causal"][0],
    16,
)
*chunks, last = client.chat.completions.create(
    **chat, stream=True, stream_options={"include_usage": True}
)
assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == answers["causal"][0]
assert (len(chunks) > 10, chunks[-1].choices[0].finish_reason, last.usage) == (
    True,
    "length",
    whole.usage,
)

for call, error, words in [
    (lambda: client.embeddings.create(model="absent", input="a"), openai.NotFoundError, "absent"),
    (
        lambda: client.embeddings.create(model="causal", input="a"),
        openai.BadRequestError,
        "generates",
    ),
    (
        lambda: client.chat.completions.create(**chat, logprobs=True),
        openai.BadRequestError,
        "logprobs",
    ),
]:
    try:
        call()
    except error as refusal:
        said = refusal.message
    else:
        said = ""
    assert words in said
