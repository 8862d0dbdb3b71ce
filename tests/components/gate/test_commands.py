import csv
import io
import json
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from components.gate.acceptance import accept
from tests.components.gate.commands import meshmark, meshmark_json
from tests.components.gate.runs import Bench, noisy


def test_history_lists_runs_and_reports_a_damaged_one():
    bench = Bench()
    bench.runs([*noisy(6), 1.5])
    bench.run(1.0, "name=other")
    Path(".meshmark/runs/r002/result.json").write_text("{")
    done = meshmark("history", "nightly")
    assert done.returncode == 0
    assert re.findall(r"r0\d\d", done.stdout) == ["r001", "r003", "r004", "r005", "r006", "r007"]
    assert re.search(r"r007 +regressed +1.5 s +\+5\d\.\d%", done.stdout)
    assert "r002/result.json is damaged" in done.stderr
    assert [row["run_id"] for row in meshmark_json("history", "--limit", 2)] == ["r007", "r008"]
    assert "Did you mean nightly?" in meshmark_json("history", "nighty", exit_code=2)["error"]


def test_exports_are_flat_and_keep_text_as_text():
    bench = Bench()
    bench.run(1.25)
    bench.run(None, outcome="failed", reason='=HYPERLINK("x"),\nsecond line')
    text = meshmark("history", "--format", "csv").stdout
    rows = list(csv.DictReader(io.StringIO(text)))
    assert len(text.splitlines()) == 3
    assert all(re.fullmatch(r"[a-z][a-z0-9_]*", column) for column in rows[0])
    assert (rows[0]["step_time_s"], rows[0]["time"]) == ("1.25", "2026-01-01T00:00:00.000000Z")
    assert (rows[1]["step_time_s"], rows[1]["reason"]) == ("", '\'=HYPERLINK("x"), second line')
    lines = [json.loads(line) for line in meshmark("history", "--format", "jsonl").stdout.splitlines()]
    assert [line.get("step_time_s") for line in lines] == [1.25, None]
    assert all(isinstance(value, str | int | float) for line in lines for value in line.values())


def test_analyzing_an_export_gives_the_gates_own_verdicts():
    bench = Bench()
    results = bench.runs([*noisy(8), 1.2, 1.2])
    accept(bench.blobs, results[-1])
    results += [bench.run(1.2), bench.run(0.1, outcome="invalid"), bench.run(5.0, "hardware.hosts=4"), bench.run(1.5)]
    Path("runs.csv").write_text(meshmark("history", "--format", "csv").stdout)
    flagged = [place for place, row in enumerate(meshmark_json("analyze", "runs.csv")) if row["regressed"]]
    assert [place for place, result in enumerate(results) if result.outcome == "regressed"] == [8, 9, 13]
    assert flagged == [8, 13]  # Run 9 has been accepted since.


@pytest.mark.parametrize(
    ("override", "flags"),
    [("gate.strict=false", []), ("gate.strict=true", ["--strict"]), ("gate.tolerance=0.08", ["--tolerance", "0.08"])],
)
def test_analyze_and_a_live_run_agree_beyond_the_runs_that_are_replayed(override, flags, monkeypatch):
    monkeypatch.setattr("components.gate.replay.REPLAYED_RUNS", 3)
    times = [*noisy(12, noise=0.004), 1.06, 1.0, *noisy(5, 1.1), *noisy(5, 1.4), *noisy(3), *noisy(4, 0.7)]
    live = [each.comparison.metrics["step_time_s"] for each in Bench().runs(times, override)]
    Path("runs.csv").write_text(meshmark("history", "--format", "csv").stdout)
    replayed = meshmark_json("analyze", "runs.csv", *flags)
    assert [row["reason"] for row in replayed] == [each.sentence for each in live]
    assert {"steady", "regressed", "recovered", "improved"} <= {row["status"] for row in replayed}


def test_analyze_holds_a_metric_unchanged_as_a_live_run_does():
    bench = Bench()
    losses = [2.0] * 6 + [1.9, 2.1, 2.0]
    live = [bench.run(1.0, "gate.unchanged.final_loss=0.02", metrics={"final_loss": loss}) for loss in losses]
    Path("runs.csv").write_text(meshmark("history", "--format", "csv").stdout)
    replayed = meshmark_json("analyze", "runs.csv", "--metric", "final_loss", "--unchanged", "0.02")
    assert [row["status"] for row in replayed[5:]] == ["steady", "regressed", "regressed", "recovered"]
    assert [row["reason"] for row in replayed] == [each.comparison.metrics["final_loss"].sentence for each in live]
    assert "such as 0.02" in meshmark_json("analyze", "runs.csv", "--unchanged", "2", exit_code=2)["error"]


def test_analyze_names_a_change_of_processor_in_an_export():
    bench = Bench()
    bench.runs(noisy(6), environment={"processor": "A"})
    bench.run(1.3, environment={"processor": "B"})
    Path("runs.csv").write_text(meshmark("history", "--format", "csv").stdout)
    assert "The machine changed since r006: processor A → B." in meshmark_json("analyze", "runs.csv")[-1]["reason"]


def test_a_suspect_run_is_marked_wherever_it_is_shown():
    Bench().runs([*noisy(12, noise=0.004), 1.06])
    assert "r013  passed (suspect)" in meshmark("history").stdout
    assert meshmark_json("history")[-1]["statuses"] == {"step_time_s": "suspect"}
    assert meshmark("show", "r013", "--format", "markdown").stdout.startswith("## nightly: passed (suspect)")
    assert 'class="pill suspect"' in Path(meshmark_json("report")["report"]).read_text(encoding="utf-8")


def test_max_age_fails_for_a_benchmark_that_has_stopped():
    assert meshmark("history", "--max-age", "2d").returncode == 1
    bench = Bench(start=datetime.now(UTC) - timedelta(days=3))
    bench.run(1.0, "name=stopped")
    bench.count += 1
    bench.run(1.0, "name=stopped", drill=True)
    bench.run(1.0)
    done = meshmark("history", "--max-age", "2d", "--json")
    assert (done.returncode, len(json.loads(done.stdout))) == (1, 3)
    assert re.fullmatch(r"meshmark: stopped last ran 72h.*\n", done.stderr)
    bench.run(1.0, "name=nightly@hardware.hosts=4", ended_at="2020-01-01T00:00:00Z")
    assert meshmark("history", "nightly", "--max-age", "2d").returncode == 0


def test_show_points_at_the_report_of_a_store_that_was_moved():
    Bench().run(1.0, report="/elsewhere/runs/r001/report.html")
    assert str(Path(".meshmark/runs/r001/report.html").absolute()) in meshmark("show", "latest").stdout


def test_a_sweep_warns_if_its_points_would_resume_from_each_other():
    words = ["sweep", "llm-tiny", "hardware.hosts=1,2", "--dry-run"]
    assert "share workload.checkpoint_dir" in meshmark(*words, "workload.checkpoint_dir=a").stderr
    assert not meshmark(*words, "workload.checkpoint_dir=a,b", "--zip").stderr


def test_show_compare_and_accept():
    bench = Bench()
    bench.runs([*noisy(8), 1.0])
    slow = bench.run(1.25, environment={"jax": "0.11.0"})
    assert meshmark_json("show", "latest") == slow.model_dump(mode="json")
    assert meshmark("show", "r010", "--format", "markdown").stdout.startswith("## nightly: regressed")
    pair = meshmark_json("compare", "r009", "r010")
    assert (pair["comparable"], pair["metrics"]["step_time_s"]) == (True, {"a": 1.0, "b": 1.25, "change": 0.25})
    assert "+25.0%, which is more than noise" in pair["summary"]
    assert [(each["what"], each["after"]) for each in pair["changes"]] == [("jax", "0.11.0")]
    assert "now starts at run r010" in meshmark("accept", "r010").stdout
    assert bench.run(1.25).outcome == "passed"
    bench.run(2.0, "hardware.hosts=4")
    assert "hardware differs: hardware.hosts 2 → 4" in meshmark("compare", "r011", "r012").stdout


@pytest.mark.parametrize("command", ["history", "report", "show", "accept"])
def test_a_name_or_run_id_cannot_lead_outside_the_store(command):
    Bench().run(1.0)
    before = set(Path().rglob("*"))
    for word in ("..", "../runs/r001", "nightly/../../../outside", Path("outside").resolve()):
        assert re.search("No benchmark named|is not allowed", meshmark_json(command, word, exit_code=2)["error"])
    assert set(Path().rglob("*")) == before
