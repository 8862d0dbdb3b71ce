"""The console's steps in docs/kfp.md, in a real browser."""

from pathlib import Path
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

import meshmark
from tests.browser import chromium
from tests.cli import meshmark_json
from tests.installation.backend import EXPERIMENT

pytestmark = [pytest.mark.kfp, pytest.mark.timeout(3000)]

PROGRAM = """import json, os, time
import jax

def read_batch():
    time.sleep(float(os.environ["LOADING_S"]))

update = jax.jit(lambda weights: 0.9 * weights)
for step in range(1, 13):
    read_batch()
    update(jax.numpy.ones(10)).block_until_ready()
    print(json.dumps({"step": step}))
"""
SPEC = """
hardware: {hosts: 1}
env: {LOADING_S: 0.5}
image: {source: program, base: '%s'}
workload: {kind: command, command: [python3, train.py], parser: json}
gate: {min_runs: 3, tolerance: 0.3}
"""


class Console:
    def __init__(self, page, backend):
        self.page, self._backend = page, backend

    def press(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def open(self, route):
        self.page.goto(f"{self._backend.endpoint}/#/{route}")
        self.page.reload()

    def upload(self, name):
        self.open("pipelines")
        self.page.get_by_role("button", name="Upload pipeline").click()
        self.page.locator("#newPipelineName").fill(name)
        self.page.get_by_label("Upload a file").check()
        self.page.locator("input[type=file]").set_input_files("pipeline.yaml")
        self.press("Create")
        self.page.get_by_role("button", name="Create run").click()
        self.page.locator("#chooseExperimentBtn").click()
        self.page.get_by_role("dialog").get_by_text(EXPERIMENT, exact=True).click()
        self.press("Use this experiment")

    def clone(self, run):
        self.open(f"runs/details/{run.id}")
        self.press("Clone run")

    def start(self, overrides):
        self.page.locator("#overrides").fill(overrides)
        self.press("Start")
        self.page.wait_for_url("**/runs/details/**")
        return self._backend.run(self.page.url.rpartition("/")[2])

    def report(self, run):
        self.open(f"runs/details/{run.id}")
        # A node that is clicked before the run's metadata has loaded opens a panel that stays empty.
        self.page.locator('[data-id="task.clean-up"]').get_by_test_id("execution-icon-active").wait_for()
        self.page.locator('[data-id="artifact.clean-up.report"]').click()
        self.press("Visualization")
        return self.page.frame_locator("iframe").locator("body")


@pytest.fixture
def console(backend):
    expect.set_options(timeout=120_000)
    with chromium(urlsplit(backend.endpoint).hostname) as browser:
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        page.set_default_timeout(120_000)
        yield Console(page, backend)


def test_an_own_spec_is_run_cloned_with_another_setting_read_and_compared(backend, console, image_of, hosts_namespace):
    Path("program").mkdir()
    Path("program/train.py").write_text(PROGRAM)
    Path("my-model.yaml").write_text(SPEC % image_of("gke-cpu-hello")[0].removeprefix("image.ref="))
    assert meshmark_json("compile", "my-model.yaml", "--build")["missing"] == []
    submitted = meshmark.submit("my-model.yaml", engine="kfp")

    backend.client.create_experiment(EXPERIMENT)
    console.upload(hosts_namespace)
    assert "name: my-model, hardware: {hosts: 1}" in console.page.locator("#spec").input_value()
    first = console.start("limits.stall=5m")
    console.clone(first)
    mistyped = console.start("hardware.hots=2")
    assert meshmark.run("my-model.yaml").outcome == submitted.wait(1200).outcome == "passed"
    assert (first.wait(), meshmark.show(first.id).name) == ("SUCCEEDED", "my-model")

    (own,) = (each for each in backend.recent_runs() if each.display_name.endswith(submitted.run_id))
    console.clone(backend.run(own.run_id))
    slower = console.start("env.LOADING_S=1.5")
    assert (mistyped.wait(), slower.wait()) == ("FAILED", "FAILED")

    expect(console.report(mistyped)).to_contain_text("hardware.hosts")
    report = console.report(slower)
    expect(report).to_contain_text("regressed")
    expect(report).to_contain_text("on the host, in read_batch (train.py:5)")
    expect(report.locator("a[href]")).to_have_count(0)
    console.open(f"compare?runlist={first.id},{slower.id}")
    expect(console.page.get_by_role("row", name="outcome")).to_have_text('outcome"passed""regressed"')
