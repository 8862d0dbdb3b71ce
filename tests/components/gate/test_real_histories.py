"""The gate on public benchmark histories, scored as `make bench ONLY=gate` scores it."""

import pytest

from benchmarks import _histories
from benchmarks.gate import by_meshmark, real_scenarios


@pytest.mark.skipif(not _histories.history_files(), reason=_histories.WHERE_TO_GET)
def test_false_alarms_and_detection_meet_their_targets():
    stretches = [each for file in _histories.history_files() for each in _histories.healthy_stretches(file)]
    for scenario in real_scenarios(stretches):
        score = scenario.score(by_meshmark(scenario.cases))
        assert scenario.is_met(score), f"{scenario.label}: {score:.2%}"
