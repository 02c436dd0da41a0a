"""Text models: encoders beside Infinity, and generation beside transformers' own loop."""

import json
import os
import signal
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import orjson

from tests.benchmarks.loads import wrk
from tests.support.environments import OUTSIDE, environment_with
from tests.support.texts import HUB
from tests.support.waiting import eventually, free_port
from workers.formats import TORCH

WORDS = (Path(__file__).parents[2] / "LICENSE").read_text().split()
NEW_TOKENS = 48
TOPICS = ["hens", "foxes", "rain", "bread", "rivers", "clocks", "bees", "maps"]
QUIET = dict.fromkeys(["DO_NOT_TRACK", "HF_HUB_DISABLE_TELEMETRY", "ORT_DISABLE_TELEMETRY"], "1")
QUIET["INFINITY_ANONYMOUS_USAGE_STATS"] = "0"


def texts(count, seed=0):
    """From 3 to 150 words, and mostly short."""
    random = np.random.default_rng(seed)
    lengths = np.clip(random.lognormal(3, 0.9, count), 3, 150).astype(int)
    starts = random.integers(len(WORDS) - 150, size=count)
    return [" ".join(WORDS[start : start + n]) for start, n in zip(starts, lengths, strict=True)]


def body_for(name, given):
    if name == "embed":
        return {"model": name, "input": given}
    return {"model": name, "query": "who owns a patent", "documents": given, "raw_scores": True}


def numbers_in(reply):
    if "data" in reply:
        return [each["embedding"] for each in reply["data"]]
    return [each["relevance_score"] for each in sorted(reply["results"], key=lambda r: r["index"])]


@contextmanager
def infinity(python, name):
    options = [
        "--model-id",
        HUB[name],
        "--served-model-name",
        name,
        "--engine=torch",
        "--device=cpu",
    ]
    options += ["--host=127.0.0.1", f"--port={(port := free_port())}", "--log-level=error"]
    process = subprocess.Popen(
        [python.with_name("infinity_emb"), "v2", *options, "--no-bettertransformer"],
        env=os.environ | QUIET,
        cwd=python.parent,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )

    def is_up():
        assert process.poll() is None
        with suppress(httpx.HTTPError):
            return httpx.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success

    try:
        eventually(is_up, 300, 0.5)
        yield f"http://127.0.0.1:{port}"
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def encoders(roost, folder, seconds, rounds):
    python = environment_with(folder / "infinity", TORCH, "infinity-emb[server,torch]==0.0.78")
    key, short = {"Authorization": f"Bearer {roost.token}"}, ["Where do the hens sleep at night?"]
    for name, route in [("embed", "embeddings"), ("rerank", "rerank")]:
        roost.run_json("deploy", f"hf://{HUB[name]}", "--endpoint", name)
        with infinity(python, name) as peer:
            urls = f"{roost.url}/v1/{route}", f"{peer}/{route}"

            def ask(url, given, name=name):
                started, reply = (
                    time.perf_counter(),
                    roost.http.post(url, json=body_for(name, given)),
                )
                return len(given) / (time.perf_counter() - started), numbers_in(reply.json())

            def rate(url, connections, name=name):
                found = wrk(url, key, [orjson.dumps(body_for(name, short))], connections, seconds)
                ask(url, short)  # It comes after what wrk left in the queue.
                return found["per_second"]

            np.testing.assert_allclose(*(ask(url, texts(50))[1] for url in urls), atol=1e-3)
            loads = {
                "One short text": lambda url, _: rate(url, 1),
                "64 callers": lambda url, _: rate(url, 64),
                "1,000 of mixed length": lambda url, n: ask(url, texts(1000, n))[0],
            }
            for label, load in loads.items():
                results = [[load(url, n) for url in urls] for n in range(rounds)]
                yield name, label, *map(statistics.median, zip(*results, strict=True))
        roost.run_json("undeploy", name)


def generation(roost, rounds):
    roost.run_json("deploy", f"hf://{HUB['causal']}", "--endpoint", "causal")
    prompts = [f"Write a long story about {topic}." for topic in TOPICS]
    environments = Path(roost.environment["ROOST_ENVIRONMENTS"])
    python = next(environments.glob("*/bin/transformers")).with_name("python")
    peer = [
        python,
        OUTSIDE / "timed_generation.py",
        HUB["causal"],
        json.dumps(prompts),
        str(NEW_TOKENS),
    ]

    def chat(prompt):
        body = {"model": "causal", "messages": [{"role": "user", "content": prompt}]}
        return roost.call(
            "POST", f"{roost.url}/v1/chat/completions", body | {"max_tokens": NEW_TOKENS}
        )

    results = []
    for _ in range(rounds):
        theirs, expected = json.loads(
            subprocess.check_output(peer, env=os.environ | QUIET, stderr=subprocess.DEVNULL)
        )
        started = time.perf_counter()
        with ThreadPoolExecutor(len(prompts)) as threads:
            replies = list(threads.map(chat, prompts))
        tokens = sum(reply["usage"]["completion_tokens"] for reply in replies)
        results.append((tokens / (time.perf_counter() - started), theirs))
        assert [reply["choices"][0]["message"]["content"] for reply in replies] == expected
    return "generate", "8 callers, in tokens", *map(statistics.median, zip(*results, strict=True))
