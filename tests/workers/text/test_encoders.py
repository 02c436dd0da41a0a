"""Embeddings, reranking and images, against sentence-transformers and transformers."""

import base64
import gzip
import json
import re
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.environments import environment_with, run_outside
from tests.support.texts import ASKED, HUB, TEXTS
from workers.errors import Unservable
from workers.node import hub
from workers.orders import Source
from workers.runtimes.text import packing


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, atol=2e-5)


@given(st.lists(st.integers(1, 600), max_size=200))
def test_packs_hold_every_text_once_within_their_budgets(lengths):
    packs = list(packing.packs(lengths))
    assert sorted(position for pack in packs for position in pack) == list(range(len(lengths)))
    for own in ([lengths[position] for position in pack] for pack in packs):
        assert own[0] == max(own)
        assert own[0] * len(own) <= min(packing.TOKEN_BUDGET, sum(own) + packing.MAX_PADDING)


def test_only_one_format_of_the_weights_is_fetched():
    kept = ["config.json", "model.safetensors", "2_Dense/pytorch_model.bin"]
    assert hub.needed([*kept, "pytorch_model.bin", "tf_model.h5", "onnx/a.json", ".git/x"]) == kept
    assert hub.needed(["model.onnx", "README.md"]) == ["model.onnx", "README.md"]


def test_a_model_is_pinned_compiled_and_says_when_it_is_not_ready(text_roost):
    status, refused = text_roost.early
    assert (status["status"], refused.status_code) == ("INIT", 400)
    assert "is not READY" in refused.json()["msg"]
    for name, repository in HUB.items():
        version = text_roost.call("GET", f"models/{name}")
        assert re.fullmatch(f"hf://{repository}@[0-9a-f]{{40}}", version["artifactUri"])
        assert version["compiled"], version["noPlanReason"]
    listed = text_roost.lindorm.call("list")["models"]
    assert {model["name"] for model in listed if model["status"] == "READY"} >= set(HUB)


def test_a_text_embeds_the_same_alone_and_in_any_company(text_roost, answers):
    lindorm, expected = text_roost.lindorm, np.array(answers["embed"])
    choices = [
        np.random.default_rng(seed).integers(len(TEXTS), size=seed % 7 + 1) for seed in range(40)
    ]
    with ThreadPoolExecutor(16) as threads:
        found = threads.map(lambda rows: lindorm.infer("embed", [TEXTS[r] for r in rows]), choices)
    for rows, vectors in zip(choices, found, strict=True):
        assert_close(vectors, expected[rows])
    assert_close(lindorm.infer("embed", TEXTS[0]), expected[0])
    assert_close(text_roost.predict("embed", TEXTS[:4] * 300), np.tile(expected[:4], (300, 1)))


def test_pooling_layers_prompts_and_truncation_are_the_models_own(text_roost, built, answers):
    roost, expected = text_roost, answers["layered"]
    assert roost.run_json("deploy", built / "layered", "--endpoint", "layered")["model"]["compiled"]
    assert_close(roost.lindorm.infer("layered", TEXTS, normalize=False), expected["document"])
    assert_close(roost.lindorm.infer("layered", TEXTS), unit(np.array(expected["document"])))
    found = roost.predict(
        "layered", [{"content": t, "task_type": "RETRIEVAL_QUERY"} for t in TEXTS]
    )
    assert_close([each["embeddings"]["values"] for each in found], expected["query"])
    assert [found[row]["embeddings"]["statistics"] for row in (0, 4)] == [
        {"token_count": 9, "truncated": False},
        {"token_count": 16, "truncated": True},
    ]
    strict = {"instances": TEXTS[::4], "parameters": {"autoTruncate": False}}
    assert (
        "instances[1]: it is longer"
        in roost.http.post("endpoints/layered:predict", json=strict).text
    )
    roost.lindorm.call("layered/drop", {})
    assert roost.lindorm.refusal("layered/status").startswith("404")


def test_reranking_has_the_cross_encoders_scores_and_order(text_roost, answers):
    order, query = (
        np.argsort(answers["rerank"])[::-1].tolist(),
        {"query": TEXTS[0], "chunks": TEXTS},
    )
    for most, count in [(None, 5), (-1, 5), (2, 2), (99, 5)]:
        found = text_roost.lindorm.infer("rerank", query, topK=most, batchSize=None)
        assert [(each["index"], each["chunk"]) for each in found] == [
            (at, TEXTS[at]) for at in order[:count]
        ]
    scores = text_roost.predict("rerank", [{"query": TEXTS[0], "text": text} for text in TEXTS])
    np.testing.assert_allclose(scores, answers["rerank"], atol=1e-4)
    body = {"model": "rerank", "query": TEXTS[0], "documents": TEXTS, "top_n": 3}
    results = text_roost.call("POST", f"{text_roost.url}/v1/rerank", body)["results"]
    assert [each["index"] for each in results] == order[:3]


def test_a_long_query_gets_the_same_score_and_takes_little_memory(text_roost, answers):
    pairs, scores = answers["long_pairs"].values()
    np.testing.assert_allclose(text_roost.predict("rerank", pairs), scores, atol=1e-4)
    assert text_roost.predict("rerank", [["." * 100_000] * 2])
    assert psutil.Process(text_roost.replicas("rerank", "pid")[0]).memory_info().rss < 1 << 30


def test_a_large_request_lets_others_in_between(text_roost, answers):
    with ThreadPoolExecutor() as threads:
        large = threads.submit(text_roost.predict, "embed", TEXTS[4:] * 130)
        time.sleep(0.5)
        assert_close(text_roost.predict("embed", TEXTS[:1]), answers["embed"][:1])
        assert not large.done()
    assert_close(large.result(), answers["embed"][4:] * 130)


def test_a_pickle_from_the_hub_needs_trust():
    hub.refuse_code(Source("model.onnx", "onnx"))
    with pytest.raises(Unservable, match="--trust-remote-code"):
        hub.refuse_code(Source("model.pkl", "pickle"))


def test_images_and_texts_in_both_forms(text_roost, built, answers, tmp_path):
    (allowed := tmp_path / "allowed").mkdir()
    for folder in (allowed, tmp_path):
        shutil.copy(built / "hen.png", folder)
    prefix = f"oss://pictures/={allowed.as_uri()}"
    text_roost.run_json("deploy", built / "clip", "--endpoint", "clip", "--image-prefix", prefix)
    lindorm, picture = (
        text_roost.lindorm,
        base64.b64encode((built / "hen.png").read_bytes()).decode(),
    )
    image, text = (unit(np.array(answers["clip"][kind])) for kind in ("image", "text"))
    items = [
        {"image": picture},
        {"text": "a hen"},
        {"image": "oss://pictures/hen.png", "text": "a hen"},
    ]
    assert_close(lindorm.infer("clip", items), [image, text, unit(image + text)])
    assert_close(lindorm.infer("clip", {"images": [picture]}), [image])
    assert_close(
        lindorm.infer("clip", {"images": [picture], "texts": ["a hen"]}), [unit(image + text)]
    )
    for bad, words in [
        ("oss://pictures/../hen.png", "not under a prefix"),
        ("oss://pictures/%2e%2e/hen.png", "not under a prefix"),
        ((allowed / "hen.png").as_uri(), "not under a prefix"),
        (f"{text_roost.url}/healthz", "not under a prefix"),
        ("oss://pictures/absent.png", "cannot be read"),
        (picture[:200], "and whole"),
        (answers["clip"]["huge"], "pixels"),
    ]:
        assert words in lindorm.refusal("clip/infer", {"input": [{"image": bad}]})
    text_roost.run_json("undeploy", "clip")


def test_gzip_and_pretty(text_roost):
    lindorm, body, gzipped = text_roost.lindorm, b'{"input": "a"}', {"Content-Encoding": "gzip"}
    for content in (body, gzip.compress(body)):
        reply = lindorm.send("embed/infer", headers=gzipped, content=content)
        assert reply.headers["content-encoding"] == "gzip"
        assert reply.json()["data"] == lindorm.infer("embed", "a")
    assert lindorm.send("embed/infer?pretty", {"input": "a"}).text.startswith('{\n  "code": 0')
    assert lindorm.send("list", headers=gzipped).json()["success"]


@pytest.mark.parametrize(
    ("path", "body", "refusal"),
    [
        ("embed/infer", {"input": "a" * 200_001}, "400 A text has at most"),
        ("embed/infer", {"input": []}, "400 A request has 1 to"),
        ("embed/infer", {"input": [1]}, "400 Expected `str | object`, got `int` - at `input[0]`"),
        ("embed/infer", {"input": [{"image": "abcd"}]}, "400 This model takes no images"),
        (
            "causal/infer",
            {"input": "a", "params": {"top_p": 2}},
            "400 params: Expected `float` <= 1",
        ),
        ("causal/infer", {"input": "word " * 9000}, "400 The prompt has 9,0"),
        ("absent/infer", {"input": "a"}, "404 Model absent"),
        ("embed/infer", None, "405"),
        ("embed/nothing", None, "404"),
        ("create", {"model_name": "x", "task": "OTHER", "model_path": "hf://a/b"}, "400 task"),
        ("embed/update_config", {"max_batch_size": 2000}, "400 maxBatchSize"),
    ],
)
def test_refusals_are_in_the_envelope(text_roost, path, body, refusal):
    assert text_roost.lindorm.refusal(path, body).startswith(refusal)
    assert text_roost.lindorm.refusal(path, body, {"x-ld-sk": "wrong"})[:3] in ("401", "404", "405")


def test_update_config(text_roost):
    lindorm = text_roost.lindorm
    lindorm.call("embed/update_config", {"instance_count": "2", "max_batch_size": "2"})
    assert "1 to 2 inputs" in lindorm.refusal("embed/infer", {"input": TEXTS})
    assert text_roost.deployed_model("embed")["dedicatedResources"]["minReplicaCount"] == 2
    lindorm.call("embed/update_config", {"max_batch_size": 1024})


def test_a_models_own_code_does_not_run_unless_it_is_trusted(text_roost, built, tmp_path):
    folder = shutil.copytree(built / "bert", tmp_path / "model")
    config = json.loads((folder / "config.json").read_text()) | {
        "auto_map": {"AutoModel": "own.OwnModel"}
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert "--trust-remote-code" in text_roost.run("deploy", folder, "--endpoint", "own").stderr
    assert not (tmp_path / "ran").exists()


def test_langchains_and_openais_clients(text_roost, built, tmp_path):
    python = environment_with(tmp_path, "langchain-lindorm-integration==0.1.1", "numpy", "openai")
    run_outside(python, "text_clients.py", text_roost.url, text_roost.token, built, ASKED)
