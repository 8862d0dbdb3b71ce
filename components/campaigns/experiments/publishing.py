"""Storing an experiment's result, with its reports."""

from statistics import median_low

from components.campaigns.experiments import wording
from components.campaigns.experiments.ab import AB
from components.campaigns.experiments.compilation import CACHES
from components.campaigns.experiments.conclusion import Conclusion
from components.reports.experiment import render_experiment_html, render_experiment_markdown
from components.reports.sides import Sides
from components.run.sides import read_sides
from components.spec.metrics import PROGRAM_TIME
from components.store.experiment import Experiment
from components.store.experiment_result import ExperimentResult
from components.store.run import Run


def publish(experiment: Experiment, conclusion: Conclusion) -> ExperimentResult:
    """It stays open, for `gc`, while a trial's hosts may still run."""
    result = conclusion.result.model_copy(update={"report": experiment.uri("report.html")})
    sides = _sides(experiment, conclusion.compared) if conclusion.compared else None
    for name, text in (
        ("report.html", render_experiment_html(result, sides, experiment.plan.commits)),
        ("summary.md", render_experiment_markdown(result, experiment.plan.commits, sides)),
        ("result.json", result.model_dump_json(indent=1)),
    ):
        experiment.blobs.write(experiment.name(name), text.encode(errors="replace"))
    if (last := experiment.last_trial()) is None or last.is_closed():
        experiment.blobs.remove(experiment.name(CACHES))
        experiment.mark_closed()
    return result


def _sides(experiment: Experiment, ab: AB) -> Sides | None:
    """Each side is shown by its middle trial."""
    name = ab.leading if ab.estimates else PROGRAM_TIME
    middle = (median_low((each.metrics[name], each.run_id) for each in side)[1] for side in zip(*ab.pairs, strict=True))
    before, after = (Run(experiment.blobs, run_id) for run_id in middle)
    return read_sides(before, after, (wording.label(ab.a), wording.label(ab.b)))
