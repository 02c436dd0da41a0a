"""The console in Chromium. No page may log an error, load from elsewhere, or run a user's text."""

import base64
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from tests.support.installation import PARENT, Installation
from tests.support.models import dump
from tests.support.waiting import eventually

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs Chromium")
expect.set_options(timeout=40_000)

HTML = """<img src=x onerror="alert('a')">"""
AGE, PLAN = f"age {HTML}", "plan"
QUIET = "background-networking", "component-update", "sync", "quic"

DROP = """async ([name, content]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([Uint8Array.from(atob(content), (c) => c.charCodeAt(0))], name));
  document.dispatchEvent(new DragEvent("drop", { dataTransfer, cancelable: true }));
}"""

TALKER = f"""
import os, time
class Predictor:
    def load(self, path):
        print({HTML!r})
    def predict(self, body):
        yield {HTML!r}
        while not os.path.exists(body["instances"][0]):
            time.sleep(0.02)
        yield " and the rest"
"""


def customers(seed, older=0):
    random = np.random.default_rng(seed)
    ages, plans = random.normal(40 + older, 10, 300), random.choice(["basic", HTML], 300)
    return pd.DataFrame({AGE: ages.round(), PLAN: plans})


def train(seed):
    rows, encode = customers(seed), (OneHotEncoder(), [PLAN])
    steps = make_column_transformer(encode, remainder="passthrough"), LogisticRegression()
    return make_pipeline(*steps).fit(rows, np.where(rows[AGE] > 40, HTML, "stays"))


@pytest.fixture(scope="module")
def roost(tmp_path_factory):
    with Installation(tmp_path_factory.mktemp("console") / "home") as installation:
        yield installation
    assert "Traceback" not in installation.log.read_text()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        flags = [f"--disable-{feature}" for feature in QUIET]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


@pytest.fixture
def page(browser, roost):
    faults, page = [], browser.new_context(base_url=f"{roost.url}/console/").new_page()
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("request", lambda sent: sent.url.startswith(roost.url) or faults.append(sent.url))
    page.on("request", lambda sent: sent.url.endswith("/x") and faults.append("HTML was run"))
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    page.goto(roost.run("console", "--no-browser").stdout.strip())
    yield page
    page.context.close()
    assert not faults


def press(page, name):
    page.get_by_role("button", name=name, exact=True).first.click()


def confirm(page, name):
    press(page, name)
    page.locator("dialog").get_by_role("button", name=name).click()


def two_versions(roost, name, folder):
    customers(0).to_csv(examples := folder / "examples.csv", index=False)
    for seed in (0, 1):
        file = dump(train(seed), folder / "model.joblib")
        roost.run_json("deploy", file, "--endpoint", name, "--examples", examples)
    roost.update(name, displayName=HTML, description=HTML)
    return f"{PARENT}/endpoints/{name}"


def test_from_a_dropped_file_to_a_prediction(page, tmp_path):
    expect(page.get_by_text("Drop a model file")).to_be_visible()
    content = dump(model := train(0), tmp_path / "model").read_bytes()
    page.evaluate(DROP, [f"my churn {HTML}.joblib", base64.b64encode(content).decode()])
    expect(page.get_by_text("and checked against its library")).to_be_visible()
    expect(page.get_by_role("cell", name=AGE)).to_be_visible()
    expect(page.get_by_text("scikit-learn==")).to_be_visible()
    page.get_by_label("Endpoint").fill("first")
    press(page, "Deploy")

    page.get_by_label(AGE).fill("70")
    page.keyboard.press("Enter")
    expect(page.locator(".prediction")).to_have_text(
        model.predict(pd.DataFrame({AGE: [70], PLAN: [HTML]}))[0]
    )
    press(page, "Explain")
    expect(page.locator(".waterfall th").nth(1)).to_have_text(AGE)
    page.get_by_label(AGE).fill(HTML)
    press(page, "Predict")
    expect(page.locator("#answers [role=alert]")).to_contain_text("expected a number")


def test_traffic_scaling_charts_and_undeploying(page, roost, tmp_path):
    page.goto(f"{two_versions(roost, 'split', tmp_path)}/try")
    page.get_by_label("Beside").select_option(label="split@1")
    page.get_by_label("Method").select_option("predict_proba")
    press(page, "Predict")
    expect(page.locator(".prediction")).to_have_count(2)
    assert len(set(page.locator(".prediction").all_text_contents())) == 2

    page.get_by_role("link", name="Overview").click()
    expect(page.locator("[data-measure=replicas] output")).to_have_text("11")
    expect(page.locator("canvas")).to_have_count(4)
    series = page.request.get(f"{page.url}/series?range=1 day").json()
    assert [model["label"] for model in series["models"]] == ["split@1", "split@2"]
    for language, program in [("curl", ["sh"]), ("Python", [sys.executable])]:
        snippet, key = page.locator(f"#{language}").text_content(), {"ROOST_TOKEN": roost.token}
        done = subprocess.run([*program, "-c", snippet], env=key, capture_output=True, text=True)
        assert done.stdout.startswith(('{"predictions":', "['")), done.stdout + done.stderr

    page.get_by_label("Percent for split@1").fill("30")
    press(page, "Set the traffic")
    expect(page.get_by_role("status").first).to_contain_text("in force")
    assert sorted(roost.call("GET", "endpoints/split")["trafficSplit"].values()) == [30, 70]

    press(page, "Scale")
    page.get_by_label("Fewest replicas").first.fill("2")
    press(page, "Apply")
    expect(page.locator("form:popover-open [role=alert]")).to_contain_text("must not be less")
    page.get_by_label("Most replicas").first.fill("2")
    press(page, "Apply")
    expect(page.get_by_text("Always 2")).to_be_visible()

    press(page, "Undeploy")
    page.keyboard.press("Escape")
    assert len(roost.call("GET", "endpoints/split")["deployedModels"]) == 2
    confirm(page, "Undeploy")
    expect(page.get_by_text("out of the routes")).to_be_visible()
    assert roost.deployed_model("split")["modelVersionId"] == "2"


def test_a_rollout_the_request_log_and_drift(page, roost, tmp_path):
    endpoint = two_versions(roost, "watched", tmp_path)
    page.goto(f"{endpoint}/drift")
    confirm(page, "Turn it on")
    expect(page.get_by_text("No request has been logged yet")).to_be_visible()
    page.goto(f"{PARENT}/models/watched@1")
    page.get_by_label("If another model").select_option("shadow")
    press(page, "Deploy")
    expect(page.get_by_text("only shadowing")).to_be_visible()
    roost.predict("watched", customers(5, older=15).to_dict("records"))
    expect(page.locator("#rollout meter")).to_be_visible()
    confirm(page, "Promote")
    expect(page.get_by_text("promoted by key admin")).to_be_visible()

    page.goto(f"{endpoint}/requests")
    expect(page.locator("td summary")).to_contain_text("<img")
    page.goto(f"{endpoint}/drift")
    cards = page.locator(".shifts figcaption")
    assert [(AGE in text, "large" in text) for text in cards.all_text_contents()] == [
        (True, True),
        (False, True),
        (False, False),
    ]
    page.set_viewport_size({"width": 360, "height": 700})
    for path in (
        "",
        "models",
        "audit",
        "workers/1",
        endpoint,
        f"{endpoint}/try",
        f"{endpoint}/settings",
    ):
        page.goto(path or ".")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path


def test_a_stream_shows_as_it_comes_and_logs_are_live(page, roost, tmp_path):
    (folder := tmp_path / "talker").mkdir()
    (folder / "predictor.py").write_text(TALKER)
    roost.run_json("deploy", folder, "--endpoint", "talker")
    page.goto(f"{PARENT}/endpoints/talker/try")
    page.get_by_label("The request").fill(f'{{"instances": ["{tmp_path}/go"]}}')
    press(page, "Stream")
    expect(page.locator(".prediction")).to_have_text(HTML)
    (tmp_path / "go").touch()
    expect(page.locator(".prediction")).to_have_text(f"{HTML} and the rest")
    page.get_by_role("link", name="Logs").click()
    expect(page.get_by_text(HTML)).to_have_count(1)
    roost.run_json("scale", "talker", "--replicas", 2)
    expect(page.get_by_text(HTML)).to_have_count(2)


def test_a_failed_import_shows_its_cause_and_its_traceback(page, tmp_path):
    (folder := tmp_path / "broken").mkdir()
    (folder / "predictor.py").write_text(f"raise RuntimeError({HTML!r})")
    page.goto("import")
    page.locator("#folder").set_input_files(folder)
    expect(page.locator("#operation [role=alert]")).to_contain_text(HTML)
    expect(page.locator("#operation pre")).to_contain_text('predictor.py", line 1')


def test_a_key_is_shown_once_and_a_user_signs_in_by_keyboard(page, roost):
    page.goto("keys")
    press(page, "Create a key")
    page.get_by_label("Name").fill("shop")
    press(page, "Create")
    client = roost.client(secret := page.locator("#secret").text_content())
    assert client.get("endpoints/absent").status_code == 404
    page.reload()
    assert secret not in page.content()
    confirm(page, "Delete")
    eventually(lambda: client.get("endpoints/absent").status_code == 401)

    roost.run_json("users", "create", "ana", "--password", "correct horse")
    page.goto(".")
    press(page, "Sign out")
    expect(page.get_by_label("Name")).to_be_focused()
    for text, key in [("ana", "Tab"), ("correct horse", "Enter")]:
        page.keyboard.type(text)
        page.keyboard.press(key)
    expect(page.get_by_text("user ana")).to_be_visible()
    expect(page.get_by_role("link", name="Keys")).to_have_count(0)
