"""An experiment that was stored in format 1."""

import json
from pathlib import Path

from components.campaigns.policy import policy_for, read_trials
from components.core.blobs.store import open_blobs
from components.store.campaign import Experiment

STORE = Path(__file__).parents[3] / "fixtures/experiment-1"


def test_it_opens_whole_and_its_trials_still_give_its_verdict():
    (folder,) = (STORE / "experiments").iterdir()
    experiment = Experiment(open_blobs(str(STORE)), folder.name)

    stored, policy, trials = experiment.result(), policy_for(experiment.plan), read_trials(experiment)
    again = policy.result(experiment, trials)

    assert stored.model_dump(mode="json", exclude_unset=True) == json.loads((folder / "result.json").read_text())
    assert (policy.next(trials), again.verdict, again.trials) == ([], "slower", stored.trials)
    assert [trial.role().variant for trial in experiment.trials()] == [*"abbaab"]
