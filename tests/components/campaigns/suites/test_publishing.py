import json
from pathlib import Path

import pytest

from components.campaigns.closing import publish
from components.store.campaign import Suite
from tests.components.campaigns.suites.suites import Nights
from tests.components.gate.runs import AWKWARD
from tests.standins.slack import SECRET, sections_of

A, B, C = (letter * 40 for letter in "abc")


def named(lines):
    return [line.split()[1] if line.startswith("•") else line for line in lines]


@pytest.fixture
def nights(webhook):
    nights = Nights("one", "two", "three", "four", "five", "six", "seven", eight="owner: team-a")
    for _ in range(3):
        nights.night(A)
    return nights


def test_the_digest_leads_with_news_and_groups_by_commit_range(nights, webhook):
    nights.night(B, one=1.5, two="failed", seven="failed")

    result = nights.night(C, one=1.5, two="failed", three=2.0, four=3.0, five=None, six="unavailable", eight="failed")

    assert (result.outcome, len(webhook.messages)) == ("failed", 5)
    assert (
        result.reason == "1 newly broken, 2 newly slower, 1 still broken, 1 still slower, 2 did not run, 1 recovered."
    )
    old, new = f"In commits {A[:12]}..{B[:12]}:", f"In commits {B[:12]}..{C[:12]}:"
    sections = sections_of(webhook.messages[-1])
    assert [(title, named(lines)) for title, lines in sections.items()] == [
        ("Newly broken", [new, "eight"]),
        ("Newly slower", [new, "three", "four"]),
        ("Still broken", [old, "two"]),
        ("Still slower", [old, "one"]),
        ("Did not run", ["five", "six"]),
        ("Recovered", ["seven"]),
    ]
    assert sections["Newly broken"][1] == "• eight (failed, owner team-a): It broke."
    assert [each.since_run for each in result.benchmarks[:3]] == ["night4-1", "night4-2", "night5-3"]


def test_a_night_without_machines_does_not_make_an_old_regression_news(nights):
    nights.night(B, one=1.5)
    nights.night(B, one="unavailable")

    (again, *_), (worse, *_) = nights.night(B, one=1.5).benchmarks, nights.night(C, one=3.0).benchmarks

    assert (again.is_new, again.since_run, again.commit_range) == (False, "night4-1", (A, B))
    assert worse.is_new


def test_a_muted_benchmark_does_not_count_and_is_news_when_that_ends(nights, webhook):
    nights.entries["one"] = "muted_until: 2999-01-01"
    muted = nights.night(one="failed")
    nights.entries["one"] = "muted_until: 2020-01-01"
    after = nights.night(one="failed")

    assert (muted.outcome, muted.reason) == ("passed", "1 muted, 7 passed.")
    assert "muted until 2999-01-01" in sections_of(webhook.messages[-2])["Muted"][0]
    assert (after.outcome, after.reason) == ("failed", "1 newly broken, 7 passed.")


def test_a_large_digest_fits_slack_and_its_text_stays_text(webhook):
    names = [f"benchmark{number}" for number in range(60)]

    Nights(*names).night(reason=AWKWARD * 5, **dict.fromkeys(names, "failed"))

    (message,) = webhook.messages
    *shown, rest = sections_of(message)["Newly broken"]
    assert rest == f"And {60 - len(shown)} more lines."
    assert "<" not in json.dumps(message)


def test_a_second_publisher_sends_nothing_and_a_failed_message_changes_no_outcome(webhook):
    webhook.statuses = [404]
    nights = Nights("one")
    first = nights.night()
    Path(".meshmark/open-suites/night1").touch()

    again = publish(Suite(nights.bench.blobs, "night1"))

    assert (first.outcome, again, webhook.messages) == ("passed", first, [])
    problem = Path(".meshmark/suites/night1/alert-problem.txt").read_text()
    assert ("status 404" in problem, SECRET in problem) == (True, False)


def test_a_line_of_the_digest_ends_with_the_programs_last_words(webhook):
    Nights("one").night(one="failed", reason="Host 0 exited with code 1. Its last lines:\nLoading\nKeyError: 'lr'")

    assert sections_of(webhook.messages[0])["Newly broken"] == [
        "• one (failed): Host 0 exited with code 1. … KeyError: 'lr'"
    ]


def test_trouble_stays_new_until_a_digest_has_arrived_with_it(nights, webhook):
    webhook.statuses = [404]
    nights.night(one="failed")
    nights.bench.run(None, "name=two", outcome="failed")  # By hand, between two nights.

    first, second = (nights.night(one="failed", two="failed").reason for _ in range(2))

    assert (first, second) == ("2 newly broken, 6 passed.", "2 still broken, 6 passed.")


def test_a_benchmark_that_did_not_run_is_still_shown_as_broken(nights, webhook):
    nights.night(one="failed", two=2.0)

    nights.night(one=None, two="unavailable")

    one, two = sections_of(webhook.messages[-1])["Did not run"]
    assert ("(unavailable, failed since 2026-" in one, "(unavailable, regressed since 2026-" in two) == (True, True)


def test_a_new_baseline_is_announced_with_what_changed(nights, webhook):
    nights.bench.run(1.0, "name=two", "env.FLAG=old")
    nights.bench.run(1.0, "name=three", "workload.sequence_length=64", run_id="other")
    for entry in Path(".meshmark/history/three/runs").glob("*~night*"):
        entry.unlink()

    nights.night(two=2.0)

    sections = sections_of(webhook.messages[-1])
    assert sections["Newly slower"][0].endswith("Changed: env.FLAG old → (unset).")
    (line,) = sections["With a new baseline"]
    assert ("three" in line, "Changed: workload.sequence_length 64 →" in line) == (True, True)


def test_a_regression_of_a_benchmark_that_left_the_suite_is_said_to_be_left_open(nights, webhook):
    nights.night(B, one=1.5)
    smaller = Nights("two")
    smaller.count, smaller.bench = nights.count, nights.bench

    result = smaller.night(B)

    assert [note.partition(",")[0] for note in result.notes] == ["Left open: one had regressed"]
    assert "Left open: one" in webhook.messages[-1]["text"]
