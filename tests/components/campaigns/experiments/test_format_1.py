"""An experiment that was stored in format 1."""

import json
from pathlib import Path

from components.campaigns.driver import state_of
from components.core.blobs.store import open_blobs
from components.store.experiment import Experiment

STORE = Path(__file__).parents[3] / "fixtures/experiment-1"


def test_it_opens_whole_and_its_trials_still_give_its_verdict():
    (folder,) = (STORE / "experiments").iterdir()
    experiment = Experiment(open_blobs(str(STORE)), folder.name)

    stored, state = experiment.result(), state_of(experiment)

    assert stored.model_dump(mode="json", exclude_unset=True) == json.loads((folder / "result.json").read_text())
    assert (state.next_variant, state.result.verdict, state.result.trials) == (None, "slower", stored.trials)
    assert [trial.role().variant for trial in experiment.trials()] == [*"abbaab"]
