"""The KFP components. KFP copies each function's source into the YAML, so each imports what it calls."""

from typing import NamedTuple

from kfp.dsl import HTML, Markdown, Metrics, Output


# An engine spends longer on starting a task than `plan` and `launch` take, so the first two tasks each do both.
def build_image(
    spec: str,
    compiled: str,
    overrides: str,
    site: str,
    run_id: str,
    engine_run_id: str,
    task_id: str,
    report_only: bool,
) -> str:
    """Builds the hosts' image unless the registry has it, and pins it by digest. If the target is ready, launches."""
    import os

    from components import kfp_tasks

    os.environ.update(MESHMARK_STEP="build-image", MESHMARK_TASK_ID=task_id, MESHMARK_REPORT_ONLY="1" * report_only)
    run = kfp_tasks.plan(spec, f"{compiled}\n{overrides}", site, run_id, engine_run_id)
    image = kfp_tasks.build_image(run)
    kfp_tasks.launch(run)
    return image


def check_ready(
    spec: str,
    compiled: str,
    overrides: str,
    site: str,
    run_id: str,
    engine_run_id: str,
    task_id: str,
    report_only: bool,
) -> list[str]:
    """Says whether the target can run this gang, and if not, why. If the image is built, launches."""
    import os

    from components import kfp_tasks

    os.environ.update(MESHMARK_STEP="check-ready", MESHMARK_TASK_ID=task_id, MESHMARK_REPORT_ONLY="1" * report_only)
    run = kfp_tasks.plan(spec, f"{compiled}\n{overrides}", site, run_id, engine_run_id)
    kfp_tasks.check_ready(run)
    return kfp_tasks.launch(run)


def train_host(hosts: str) -> None:
    """Follows some hosts, stores their logs, and supervises the gang until it has ended for good."""
    from components import kfp_tasks

    kfp_tasks.train_host(hosts)


def evaluate(hosts: list[str], metrics: Output[Metrics], summary: Output[Markdown], report: Output[HTML]) -> NamedTuple(  # type: ignore[valid-type]
    "Outputs", [("outcome", str), ("run_id", str), ("result", str)]
):
    """Turns the logs into metrics, an outcome and a report, and stores the result."""
    from urllib.parse import unquote

    from components import kfp_tasks

    run = hosts[0].partition(" of ")[2]
    folder = unquote(run.removeprefix("encoded:"))
    return kfp_tasks.evaluate(run, metrics, summary, report), folder.rpartition("/")[2], f"{folder}/result.json"


def gate(outcome: str, report_only: bool = False) -> None:
    """Fails the pipeline unless the run passed. It stands apart because a failing step publishes no artifacts."""
    if outcome != "passed" and not report_only:
        raise SystemExit(f"The outcome is {outcome}. The summary of the step before says why.")


# It takes no PipelineTaskFinalStatus: in-cluster KFP cannot fill that in once a driver was retried, and loses the task.
# The image of 0.1.0 reads one all the same, and gets an empty one.
def clean_up(
    spec: str,
    compiled: str,
    overrides: str,
    site: str,
    run_id: str,
    engine_run_id: str,
    task_id: str,
    report: Output[HTML],
) -> None:
    """Removes whatever the run created. If a step failed, stores the result and publishes the report."""
    import os
    from types import SimpleNamespace

    from components import kfp_tasks

    os.environ.update(MESHMARK_TASK_ID=task_id)
    kfp_tasks.clean_up(spec, f"{compiled}\n{overrides}", site, run_id, engine_run_id, SimpleNamespace(state=""), report)


def run_trials(experiment: str, summary: Output[Markdown], report: Output[HTML]) -> str:
    """Runs the experiment's trials one after another, until it has its answer or reaches a limit."""
    from components import kfp_tasks

    if not hasattr(kfp_tasks, "run_trials"):
        raise SystemExit("This steps image is from before meshmark 0.2.0. `meshmark build --steps` builds a new one.")
    return kfp_tasks.run_trials(experiment, summary, report)


def end_experiment(experiment: str, summary: Output[Markdown], report: Output[HTML]) -> None:
    """Stops a trial that is left running, and stores what the experiment has found so far."""
    from components import kfp_tasks

    kfp_tasks.end_experiment(experiment, summary, report)


def run_suite(suite: str, engine_run_id: str, summary: Output[Markdown], report: Output[HTML]) -> str:
    """Runs the suite's benchmarks, side by side where they do not disturb each other, and sends the digest."""
    from components import kfp_tasks

    if not hasattr(kfp_tasks, "run_suite"):
        raise SystemExit("This steps image is from before meshmark 0.2.0. `meshmark build --steps` builds a new one.")
    return kfp_tasks.run_suite(suite, engine_run_id, summary, report)


def end_suite(suite: str, engine_run_id: str, summary: Output[Markdown], report: Output[HTML]) -> None:
    """Stops the benchmarks that are left running, and sends the digest if that has not been done."""
    from components import kfp_tasks

    kfp_tasks.end_suite(suite, engine_run_id, summary, report)
