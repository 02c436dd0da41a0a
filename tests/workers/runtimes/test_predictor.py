"""Users' own classes, through every process."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from textwrap import dedent

import httpx
import pytest

from tests.support.installation import unique
from tests.support.waiting import eventually

PREDICTOR = """
    import asyncio, itertools, pathlib, threading, time
    import prep

    class Predictor:
        def load(self, artifacts_uri):
            self.name = pathlib.Path(artifacts_uri, "name.txt").read_text()
            self.made, self.hoard, self.thread = 0, [], threading.get_ident()
            pathlib.Path("copied").write_text("a predictor may write where it stands")

        def preprocess(self, body):
            raw = isinstance(body, bytes)
            return {"do": "upper", "bytes": body} if raw else body["instances"][0]

        def predict(self, order):
            return getattr(self, order.pop("do"))(**order)

        def postprocess(self, result):
            return {"predictions": result, "by": self.name} if isinstance(result, list) else result

        def version(self): return [asyncio.run(asyncio.sleep(0, prep.VERSION))]
        def upper(self, bytes): return bytes.upper()
        def count(self): return [self.made]
        def refuse(self): raise ValueError("too cold")

        def nap(self, seconds):
            asyncio.run(asyncio.sleep(seconds))
            return [threading.get_ident() == self.thread]

        def nap_until(self, marker):
            pathlib.Path(f"{marker}.asleep").touch()
            while not pathlib.Path(marker).exists():
                time.sleep(0.01)
            return ["awake"]

        def grow(self):
            while True:
                self.hoard.append(b"x" * 2**23)
                time.sleep(0.02)

        def words(self, then):
            yield from ("안녕 ", "🐦")
            time.sleep(then)

        def flood(self):
            for self.made in itertools.count():
                yield b"x" * 2**16
"""

BATCHED = """
    import time

    class Doubler:
        max_batch_size = 8

        def load(self, artifacts_uri): ...

        def predict(self, body):
            time.sleep(0.03)
            rows = body["instances"]
            if min(rows) < 0:
                raise ValueError(f"negative among {rows}")
            return {"predictions": [[row * body["parameters"]["by"], len(rows)] for row in rows]}
"""


def save(folder, version=1, code=PREDICTOR):
    folder.mkdir(exist_ok=True)
    (folder / "predictor.py").write_text(dedent(code))
    (folder / "prep.py").write_text(f"VERSION = {version}")
    (folder / "name.txt").write_text("mine")
    return folder


@pytest.fixture(scope="module")
def version(roost, tmp_path_factory):
    return roost.upload(save(tmp_path_factory.mktemp("predictor")))


@pytest.fixture(scope="module")
def endpoint(roost, version):
    return roost.serve(version)


def stream(roost, endpoint, **order):
    path = f"endpoints/{endpoint}:streamRawPredict"
    return roost.http.stream("POST", path, json={"instances": [order]})


def test_it_has_the_whole_body_and_gives_the_whole_reply(roost, endpoint):
    reply = roost.ask(endpoint, [{"do": "version"}]).json()
    assert (reply["predictions"], reply["by"], reply["modelVersionId"]) == ([1], "mine", "1")
    headers = {"Content-Type": "image/png", "Accept": "text/html"}
    raw = roost.http.post(f"endpoints/{endpoint}:rawPredict", content=b"\xffa", headers=headers)
    assert (raw.content, raw.headers["content-type"]) == (b"\xffA", "text/html")
    assert raw.headers["content-security-policy"] == "sandbox"


def test_quick_and_slow_calls_are_made_by_the_thread_that_loaded_it(roost, endpoint):
    for seconds in (0, 0.03, 0.03, 0, 0):
        assert roost.predict(endpoint, [{"do": "nap", "seconds": seconds}]) == [True]


def test_a_slow_one_refuses_a_bad_body_while_it_works(roost, endpoint, tmp_path):
    roost.predict(endpoint, [{"do": "nap", "seconds": 0.03}])
    with ThreadPoolExecutor(1) as threads:
        order = {"do": "nap_until", "marker": str(tmp_path / "go")}
        answer = threads.submit(roost.predict, endpoint, [order])
        try:
            eventually((tmp_path / "go.asleep").exists)
            assert roost.http.post(f"endpoints/{endpoint}:predict", content="{").status_code == 400
        finally:
            (tmp_path / "go").touch()
        assert answer.result() == ["awake"]


def test_a_value_error_is_the_callers_and_any_other_its_own(roost, endpoint):
    assert "too cold" in roost.ask(endpoint, [{"do": "refuse"}]).json()["error"]
    assert roost.ask(endpoint, [{"do": "nothing"}]).status_code == 500
    eventually(lambda: "predictor.py" in roost.logs(endpoint))


def test_versions_with_one_module_name_never_mix(roost, version, tmp_path):
    endpoint = roost.create_endpoint()
    first = roost.deploy(endpoint, version)
    second = roost.deploy(endpoint, roost.upload(save(tmp_path, 2)), {first: 50, "0": 50})
    replies = [roost.ask(endpoint, [{"do": "version"}]).json() for _ in range(40)]
    assert {(r["deployedModelId"], *r["predictions"]) for r in replies} == {(first, 1), (second, 2)}


def test_chunks_arrive_before_the_end_and_join_to_the_plain_answer(roost, endpoint):
    with stream(roost, endpoint, do="words", then=1) as reply:
        chunks = reply.iter_text()
        first = next(chunks)
        metrics = roost.http.get(f"{roost.url}/metrics").text.splitlines()
        (still_open,) = (m for m in metrics if m.startswith("roost_open") and endpoint in m)
        assert still_open.endswith(" 1.0")
        text = first + "".join(chunks)
    body = {"instances": [{"do": "words", "then": 0}]}
    assert text == "안녕 🐦" == roost.http.post(f"endpoints/{endpoint}:rawPredict", json=body).text


def test_a_stream_that_fails_is_cut_short(roost, endpoint):
    with (
        pytest.raises(httpx.RemoteProtocolError),
        stream(roost, endpoint, do="words", then=-1) as reply,
    ):
        reply.read()


def test_a_slow_reader_slows_the_model_and_one_that_leaves_stops_it(roost, endpoint):
    def settled_count():
        before = roost.predict(endpoint, [{"do": "count"}])
        time.sleep(0.3)
        return before == roost.predict(endpoint, [{"do": "count"}]) and before[0]

    with stream(roost, endpoint, do="flood") as reply:
        stalled = eventually(settled_count)
        assert stalled < 500
        chunks = reply.iter_bytes(2**16)
        assert all(next(chunks) for _ in range(1000))
    assert 1000 <= eventually(settled_count) < 2000


def test_passing_the_memory_limit_costs_only_its_own_requests(roost, endpoint, tmp_path):
    name = unique("greedy")
    roost.run_json("deploy", save(tmp_path), "--endpoint", name, "--memory", 200)
    assert roost.ask(name, [{"do": "grow"}]).status_code == 503
    assert roost.predict(name, [{"do": "version"}]) == roost.predict(endpoint, [{"do": "version"}])
    assert "passed its memory limit of 200 MB" in roost.deployed_model(name)["status"]["message"]


def test_batches_are_capped_and_mix_neither_parameters_nor_faults(roost, tmp_path):
    endpoint = roost.serve(roost.upload(save(tmp_path, code=BATCHED)))

    def ask(number):
        rows = (
            [-1]
            if number == 5
            else list(range(number * 100, number * 100 + (20 if number == 9 else 2)))
        )
        body = json.dumps({"instances": rows, "parameters": {"by": number % 2 + 2}})
        reply = roost.http.post(f"endpoints/{endpoint}:predict", content=body).json()
        if number == 5:
            assert reply["error"].endswith("negative among [-1])")
            return 1
        assert [value for value, _ in reply["predictions"]] == [r * (number % 2 + 2) for r in rows]
        return (
            reply["predictions"][0][1]
            if number != 9
            else max(n for _, n in reply["predictions"]) - 7
        )

    with ThreadPoolExecutor(24) as threads:
        assert 2 < max(threads.map(ask, range(24))) <= 8


def test_one_that_cannot_answer_its_examples_is_not_imported(roost, tmp_path):
    (examples := tmp_path / "examples.jsonl").write_text('{"do": "nothing"}')
    done = roost.run("deploy", save(tmp_path / "p"), "--endpoint", "never", "--examples", examples)
    assert "The model fails on its examples" in done.stderr
