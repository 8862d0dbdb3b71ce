"""The reports in a real browser, with no network."""

import math
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from components.measure.series import Series
from components.reports.run import render_html
from components.reports.sides import Side as ShownSide
from components.reports.sides import Sides
from components.reports.step_bars import step_bars
from meshmark.results.run import AttemptResult, HostResult
from tests.browser import CHROMIUM, chromium
from tests.cli import meshmark_json
from tests.components.campaigns.suites.suites import Nights
from tests.components.gate.runs import AWKWARD, Bench, make_series
from tests.components.measure.test_causes import MATMUL, on_host, part, slowdown, trial
from tests.components.reports.samples import fleet, regressed_run
from tests.toy_repository import ToyRepository

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium: install it, or name it in MESHMARK_CHROMIUM")


@pytest.fixture(scope="module")
def browser():
    with chromium() as opened:
        yield opened


@pytest.fixture
def page(browser):
    """Fails the test if a page fetches anything, runs a script, or makes the browser complain."""
    with browser.new_context(offline=True, viewport={"width": 1100, "height": 900}) as context:
        page, trouble = context.new_page(), []
        page.on("request", lambda request: request.is_navigation_request() or trouble.append(request.url))
        page.on("console", lambda message: trouble.append(message.text))
        page.on("dialog", lambda dialog: (trouble.append(dialog.message), dialog.dismiss()))
        yield page
        assert trouble == []


def show(page, result, series):
    Path("report.html").write_text(render_html(result, series))
    page.goto(Path("report.html").resolve().as_uri())


def fits_across(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_regressed_run_has_its_verdict_on_top_and_every_section_in_order(page):
    show(page, *regressed_run(Bench()))
    assert page.inner_text("h1").endswith("the first bad run is r031.")
    sections = ["h1", "#step-time svg", "#heat-map svg", "#time .bar", ".history svg", "#changes"]
    tops = [page.locator(each).bounding_box()["y"] for each in sections]
    assert tops == sorted(tops)
    assert page.locator("#loss .trace").bounding_box()["height"] > 100
    assert page.locator(".history .dot").count() == 33
    assert (page.locator(".history .dot.regressed").count(), page.locator(".history .rule").count()) == (3, 2)
    assert page.locator(".history .band").last.bounding_box()["y"] > page.locator(".dot").last.bounding_box()["y"]
    assert "jax\t0.10.2\t0.11.0" in page.inner_text("#changes")
    assert "Cost of a million tokens\n0.22" in page.inner_text(".tiles")
    page.set_viewport_size({"width": 380, "height": 700})
    assert fits_across(page)


def test_one_straggler_among_a_thousand_hosts_shows_where_it_is(page):
    result, _ = Bench().measured(1.0, hosts=[HostResult(host=host) for host in range(1024)], stragglers=[768])
    show(page, result, make_series(hosts=1024, steps=250, straggler=768))
    whole, hot = (page.locator(each).bounding_box() for each in ("#heat-map g", "#heat-map path:not(.heat0)"))
    assert (hot["y"] - whole["y"]) / whole["height"] == pytest.approx(0.75, abs=0.01)
    assert hot["width"] / whole["width"] == pytest.approx(0.5, abs=0.02)
    assert "hosts 768-783" in page.text_content("#heat-map svg")
    assert "768 straggler" in page.inner_text("#hosts")


def test_a_failed_run_has_a_report_in_which_text_stays_text(page):
    bench = Bench()
    bench.run(1.0)
    attempt = AttemptResult(attempt=0, started_at="", ended_at="", cause=AWKWARD, reason=AWKWARD)
    reason = f"{AWKWARD}\n</p>{'x' * 3000}"
    fields = {"notes": [AWKWARD], "attempts": [attempt] * 2, "hosts": [HostResult(host=0, where=AWKWARD)]}
    result = bench.run(None, f"env.A={AWKWARD}", outcome="failed", reason=reason, metrics={AWKWARD: 1}, **fields)
    show(page, result, Series())
    assert page.inner_text("h1") == AWKWARD
    assert all(AWKWARD in page.inner_text(each) for each in ("#changes", "#attempts", "#hosts", ".tiles"))
    assert page.locator("script, img, a:not(#changes h2 a)").count() == 0
    assert fits_across(page)


@pytest.mark.parametrize("values", [[1.0], [0.0, 0.0], [math.nan] * 3, [1.0, math.inf, math.nan, 1e308, 1e-320]])
def test_odd_series_draw_without_errors(page, values):
    rows = {"host_seconds": [values], "own_seconds": [[math.nan] * len(values)]}
    series = Series(steps=range(len(values)), left_out=[False] * len(values), loss=values, seconds=values, **rows)
    show(page, Bench().measured(None, outcome="invalid")[0], series)
    assert page.locator("#loss").count() == any(map(math.isfinite, values))


def test_a_report_works_in_a_consoles_sandbox(page):
    page.set_content('<iframe sandbox="" width="900" height="600"></iframe>')
    result, series = Bench().measured(1.0)[0], make_series()
    page.eval_on_selector("iframe", "(frame, html) => { frame.srcdoc = html }", render_html(result, series))
    assert page.frame_locator("iframe").locator("#loss .trace").bounding_box()["width"] > 200


def test_the_two_sides_parts_are_bars_on_one_scale_under_the_causes(page):
    before, after = trial(part(MATMUL, 10), on_host(2)), trial(part(MATMUL, 10), on_host(14, AWKWARD))
    slower = slowdown(before, after)
    sides = Sides(
        *(ShownSide("A side", each, Series()) for each in (before, after)), step_bars(slower.before, slower.after)
    )
    result = Bench().run(1.0).model_copy(update={"causes": slower.causes()})
    Path("report.html").write_text(render_html(result, Series(), sides))
    page.goto(Path("report.html").resolve().as_uri())

    widths = [each.bounding_box()["width"] for each in page.locator("#causes .bar i").all()]
    assert [each / widths[0] for each in widths] == pytest.approx([1, 0.2, 1, 1.4], abs=0.01)
    assert (AWKWARD in page.inner_text("#causes table"), "2 ms → 14 ms" in page.inner_text("#causes")) == (True, True)
    page.set_viewport_size({"width": 380, "height": 700})
    assert fits_across(page)


def test_the_dashboard_leads_with_trouble_and_links_to_runs(page):
    fleet(Bench())
    Path(".meshmark/runs/r033/report.html").write_text("<h1>The run's report</h1>")
    for flags in ([], ["-o", "elsewhere/all.html"]):
        page.goto(Path(meshmark_json("report", *flags)["report"]).as_uri())
        assert page.inner_text("h1") == "1 failed, 1 regressed, 4 passed"
        assert page.locator(".benchmark h2").all_inner_texts()[:2] == ["failed broken", "regressed llm-nightly"]
        assert page.locator(".benchmark svg").count() == 2
        assert page.locator(".scaling td:last-child").all_inner_texts() == ["100.0%", "68.0%", "26.3%"]
        assert fits_across(page)
        page.click("text=r033 >> visible=true")
        assert page.inner_text("h1") == "The run's report"


def test_a_regression_shows_why_and_leads_to_the_last_good_run_and_the_experiment(page, tmp_path, monkeypatch):
    toy = ToyRepository(tmp_path, monkeypatch)
    words = ("run", "toy.yaml", "gate.min_runs=3", "gate.confirm=true")
    *_, good = (meshmark_json(*words) for _ in range(3))
    toy.commit(f"Slow <script>alert(1)</script> {'it' * 80}", seconds=150)
    page.set_viewport_size({"width": 380, "height": 700})

    page.goto(Path(meshmark_json(*words, exit_code=3)["report"]).as_uri())

    before, after = (page.locator(f"#sides .trace.{side}").bounding_box() for side in ("before", "after"))
    assert (after["y"] < before["y"], after["width"]) == (True, before["width"])
    assert "Step time\t0.0001 s\t0.00015 s\t+50.0%" in page.inner_text("#sides")
    assert "Slow <script>alert(1)</script>" in page.inner_text("#commits")
    assert ("`" in page.inner_text("body"), fits_across(page)) == (False, True)
    assert page.locator("header code").first.inner_text().startswith("meshmark bisect ")
    page.click("header a")
    assert (page.inner_text("h1"), page.locator("#sides .trace").count(), fits_across(page)) == (
        "Slower by 50 µs a step (+50%).",
        2,
        True,
    )
    page.go_back()
    page.click("#sides a")
    assert good["run_id"] in page.inner_text("header")


def test_the_dashboard_and_the_digest_open_on_what_is_red_in_the_suite(page, webhook):
    nights = Nights("steady", "absent", "slow", broken=f"owner: '{AWKWARD}'")
    for _ in range(3):
        nights.night()
    nights.night("b" * 40, slow=2.0)
    digest = nights.night("c" * 40, slow=2.0, broken="failed", absent=None, reason=AWKWARD).report
    Path(".meshmark/runs/night4-3/report.html").write_text("<h1>The first slow run</h1>")
    page.set_viewport_size({"width": 380, "height": 700})

    for path in (meshmark_json("report")["report"], meshmark_json("report", "nightly")["report"], digest):
        page.goto(Path(path).as_uri())
        assert page.locator(".status b >> visible=true").all_inner_texts() == ["broken", "slow", "absent"]
        broken, slow, _ = page.locator(".status >> visible=true").all()
        assert (broken.inner_text().count(AWKWARD), broken.bounding_box()["y"] < 700) == (2, True)
        assert (page.locator("script, img").count(), fits_across(page)) == (0, True)
        slow.locator(".facts a").click()
        assert page.inner_text("h1") == "The first slow run"

    nights.bench.start = datetime.now(UTC) - timedelta(days=nights.bench.count)
    nights.bench.run(1.0, "name=broken")
    page.goto(Path(meshmark_json("report")["report"]).as_uri())
    assert page.inner_text(".overview h2") == "nightly: 1 still slower, 1 did not run, 1 recovered, 1 passed"
