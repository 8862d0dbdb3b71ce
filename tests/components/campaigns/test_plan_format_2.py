"""Plans that were stored in format 2."""

import json
from pathlib import Path

import pytest

from components.campaigns.policy import Trials, policy_for
from components.core.errors import BadInputError
from components.store.campaign import Plan

PLANS = Path(__file__).parents[2] / "fixtures/plan-2"


@pytest.mark.parametrize(("kind", "first"), [("ab", "a"), ("suite", "nightly-toy@env.MS=10")])
def test_it_opens_whole_and_its_policy_starts_it(kind, first):
    stored = json.loads((PLANS / f"{kind}.json").read_text())

    plan = Plan.model_validate(stored)

    assert plan.model_dump(mode="json", exclude_unset=True) == stored
    assert policy_for(plan).next(Trials()) == [first]


@pytest.mark.parametrize("change", [{"policy_version": 99}, {"kind": "a-later-kind"}])
def test_one_of_a_later_release_is_refused(change):
    plan = Plan.model_validate(json.loads((PLANS / "ab.json").read_text()) | change)

    with pytest.raises(BadInputError, match="from a later meshmark"):
        policy_for(plan)
