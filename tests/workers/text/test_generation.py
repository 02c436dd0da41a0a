"""Generated text, against transformers' own `generate`."""

import time
from concurrent.futures import ThreadPoolExecutor

import psutil

from tests.support.texts import PROMPTS
from tests.support.waiting import eventually


def generate(roost, name, instances, verb="predict", **parameters):
    body = {"instances": instances, "parameters": parameters}
    return roost.http.stream("POST", f"endpoints/{name}:{verb}", json=body)


def test_greedy_text_is_the_same_however_callers_overlap(text_roost, answers):
    def ask(number):
        time.sleep(number * 0.07)
        prompt = PROMPTS[number % 3]
        if number % 2:
            return text_roost.lindorm.infer("seq2seq", prompt, max_length=16)["output"]
        return text_roost.predict("causal", [{"prompt": prompt, "max_new_tokens": 16}])[0]

    with ThreadPoolExecutor(12) as threads:
        found = list(threads.map(ask, range(12)))
    assert found == [answers["seq2seq" if n % 2 else "causal"][n % 3] for n in range(12)]


def test_beams(text_roost, answers):
    found = [text_roost.lindorm.infer("seq2seq", p, max_length=16, num_beams=3) for p in PROMPTS]
    assert [each["output"] for each in found] == answers["beams"] != answers["seq2seq"]
    wide = {"prompt": "a", "num_beams": 16, "max_tokens": 2048}
    assert "32,768 tokens together" in text_roost.ask("causal", [wide]).text


def test_a_stream_joins_to_the_plain_answer_and_splits_no_character(text_roost, answers):
    lindorm = text_roost.lindorm
    lindorm.call("seq2seq/update_config", {"stream_mode": "on"})
    for headers in ({}, {"Content-Encoding": "gzip"}):
        body = {"input": PROMPTS[2], "params": {"max_length": 16}}
        pieces = lindorm.call("seq2seq/infer", body, headers)["outputs"]
        assert (pieces[0], "".join(pieces), len(pieces) > 4) == ("", answers["seq2seq"][2], True)
    lindorm.call("seq2seq/update_config", {"stream_mode": "off"})

    with generate(text_roost, "causal", PROMPTS[1:2], "streamRawPredict", max_tokens=16) as reply:
        pieces = [chunk.decode() for chunk in reply.iter_raw()]
    assert "".join(pieces) == answers["causal"][1]
    assert not answers["causal"][1].isascii()


def test_stops_and_seeds(text_roost, answers):
    def text(**options):
        return text_roost.predict("causal", [{"prompt": PROMPTS[0], "max_tokens": 16, **options}])[
            0
        ]

    whole = answers["causal"][0]
    assert text(stop=[stop := whole[20:31]]) == whole.partition(stop)[0]
    sampled = [text(temperature=1.5, top_p=0.99, seed=seed) for seed in (1, 1, 2)]
    assert sampled[0] == sampled[1] != sampled[2]


def test_generation_stops_when_the_client_leaves(text_roost):
    replica = psutil.Process(text_roost.replicas("causal", "pid")[0])
    endless = ["Count from 1 to 5000: 1, 2, 3, 4, 5,"]
    with generate(text_roost, "causal", endless, "streamRawPredict", max_tokens=4000) as reply:
        next(reply.iter_raw())
    eventually(lambda: replica.cpu_percent(0.5) < 5, 5)
