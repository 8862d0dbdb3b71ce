"""An experiment's result, for a person at a terminal."""

from components.core.text import printable
from components.reports.experiment import METRIC_HEADS, describe_trials, gated_rows
from components.store.experiment_result import ExperimentResult
from pipelines.cli.output import console, print_json, print_table

_MOST_CANDIDATES = 20


def print_experiment(result: ExperimentResult, *, as_json: bool) -> None:
    if as_json:
        print_json(result.model_dump(mode="json"))
        return
    out, state = console(), result.interrupted or (result.verdict if result.report else "running")
    colour = {0: "green", 1: "red", 3: "red"}.get(result.exit_code, "yellow")
    out.print(f"{state.upper()}  {result.name}  {result.experiment_id}", style=f"bold {colour}")
    for line in result.reason.split("\n"):
        out.print(printable(line), soft_wrap=True)
    if result.metrics:
        print_table(METRIC_HEADS, gated_rows(result))
    named = [each.commit.id for each in result.culprits]
    rows = [("culprit", commit) for commit in named]
    rows += [("candidate", commit) for commit in result.candidates if commit not in named][:_MOST_CANDIDATES]
    rows += [*(("note", note) for note in result.notes), ("spent", describe_trials(result))]
    rows += [("report", result.report)] if result.report else []
    rows += [("to go on", f"meshmark resume {result.experiment_id}")] if result.interrupted else []
    for name, value in rows:
        out.print(f"  {name:<9}  {printable(value)}", soft_wrap=True)
