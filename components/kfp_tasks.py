"""The KFP components. KFP copies each function's source into the YAML, so each imports what it calls."""

from kfp.dsl import HTML, Markdown, Metrics, Output, PipelineTaskFinalStatus


def plan(spec: str, overrides: str, site: str, run_id: str, engine_run_id: str) -> str:
    """Resolves and validates the spec. Nothing is created before it passes."""
    from components.steps.plan import plan
    from components.steps.surroundings import load_variables

    load_variables()
    return plan(spec, overrides, site, run_id, engine_run_id)


def build_image(run: str) -> str:
    """Builds the hosts' image unless the registry has it, and pins it by digest."""
    from components.steps.build_image import build_image
    from components.steps.surroundings import load_variables

    load_variables()
    return build_image(run)


def check_ready(run: str) -> None:
    """Says whether the target can run this gang, and if not, why."""
    from components.steps.check_ready import check_ready
    from components.steps.surroundings import load_variables

    load_variables()
    check_ready(run)


def launch(run: str) -> list[str]:
    """Starts all hosts as one gang."""
    from components.steps.launch import launch
    from components.steps.surroundings import load_variables

    load_variables()
    return launch(run)


def train_host(hosts: str) -> None:
    """Follows some hosts, stores their logs, and supervises the gang until it has ended for good."""
    from components.steps.surroundings import load_variables
    from components.steps.train_host import train_host

    load_variables()
    train_host(hosts)


def evaluate(run: str, metrics: Output[Metrics], summary: Output[Markdown], report: Output[HTML]) -> str:
    """Turns the logs into metrics, an outcome and a report, and stores the result."""
    from components.steps.finish import evaluate
    from components.steps.surroundings import load_variables

    load_variables()
    return evaluate(run, metrics.log_metric, summary.path, report.path)


def gate(outcome: str) -> None:
    """Fails the pipeline unless the run passed. It stands apart because a failing step publishes no artifacts."""
    if outcome != "passed":
        raise SystemExit(f"The outcome is {outcome}. The evaluate step's summary says why.")


def clean_up(
    spec: str,
    overrides: str,
    site: str,
    run_id: str,
    engine_run_id: str,
    status: PipelineTaskFinalStatus,
    report: Output[HTML],
) -> None:
    """Removes whatever the run created. If a step failed, stores the result and publishes the report."""
    from components.steps.finish import clean_up
    from components.steps.surroundings import load_variables

    load_variables()
    clean_up(spec, overrides, site, run_id, engine_run_id, status.state or "", report.path)
