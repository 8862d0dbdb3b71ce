"""Index entries with a wrong date."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.components.gate.commands import meshmark, meshmark_json
from tests.components.gate.runs import Bench, noisy


@pytest.fixture
def bench():
    return Bench(start=datetime.now(UTC) - timedelta(days=100))


@pytest.mark.parametrize("runs", [6, 45])
def test_an_entry_from_the_future_hides_no_regression_and_no_stopped_schedule(bench, runs):
    bench.runs(noisy(runs))
    bench.run(1.0, run_id="ahead", ended_at="2999-01-01T00:00:00Z")
    slow = bench.run(1.3)

    assert slow.outcome == "regressed"
    assert "~ahead~" in slow.notes[0]
    assert "is dated in the future" in slow.notes[0]
    overdue = meshmark("history", "--max-age", "2d")
    assert (overdue.returncode, "Check that its schedule still runs" in overdue.stderr) == (1, True)
    assert meshmark_json("show", "nightly")["run_id"] == slow.run_id
    assert "1 regressed" in Path(meshmark_json("report")["report"]).read_text(encoding="utf-8")


@pytest.mark.parametrize("stamp", ["20261399T000000", "20260230T000000", "00000101T000000", "20260101T256100"])
def test_an_entry_whose_date_does_not_exist_is_reported_and_skipped(bench, stamp):
    key = bench.runs(noisy(6))[-1].comparison.key
    bench.blobs.write(f"history/nightly/runs/{stamp}.000000Z~odd~passed~{key}", b"")
    slow = bench.run(1.3)

    assert (slow.outcome, len(slow.notes), "has a date that does not exist" in slow.notes[0]) == ("regressed", 1, True)
    for command in (["history", "--max-age", "200d"], ["report"]):
        done = meshmark(*command)
        assert (done.returncode, f"{stamp}.000000Z~odd" in done.stderr) == (0, True)
    assert meshmark_json("show", "nightly")["run_id"] == slow.run_id
