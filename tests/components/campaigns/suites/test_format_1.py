"""A suite's run that was stored in format 1, and whose first benchmark was pruned."""

import json
from pathlib import Path

from components.campaigns.policy import policy_for, read_trials
from components.core.blobs.store import open_blobs
from components.store.campaign import Suite, latest_result
from components.store.run import PRUNED, Pruned

STORE = Path(__file__).parents[3] / "fixtures/suite-1"


def test_it_opens_whole_and_its_runs_still_give_its_digest():
    suite = Suite(open_blobs(str(STORE)), "night")

    stored = latest_result(suite.blobs, "nightly")
    again = policy_for(suite.plan).conclude(suite, read_trials(suite), None)

    assert stored.model_dump(mode="json", exclude_unset=True) == json.loads(Path(suite.uri("result.json")).read_text())
    assert [(each.spec.name, each.owner) for each in suite.plan.variants.values()] == [
        ("b@env.CODE=0", "infra"),
        ("b@env.CODE=3", "infra"),
    ]
    assert [(each.run_id, each.outcome, each.announced) for each in again.benchmarks] == [
        ("night-1", "passed", None),
        ("night-2", "failed", "failed"),
    ]
    assert suite.trial(1).read(PRUNED, Pruned).is_complete
