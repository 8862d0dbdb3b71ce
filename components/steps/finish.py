"""The steps that store a result: `evaluate`, and the exit task `clean-up`."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from components.errors import MeshmarkError
from components.outcome import Outcome
from components.progress import Announcer
from components.steps.guard import plain_errors, step_of
from components.steps.parameters import decode, spec_from_parameters
from components.store.blobs import StoreError, open_blobs
from components.store.runs import Run


def evaluate(run_parameter: str, log_metric: Callable[[str, float], None], summary: str, report: str) -> str:
    """Stores the result, fills the artifacts at the paths given, and returns the outcome."""
    from components.evaluation.conclude import conclude

    with step_of(run_parameter, "evaluate") as run:
        Announcer(run).say("evaluate")
        result = conclude(run)
        for name, value in result.metrics.items():
            log_metric(name, value)
        _copy(run, "summary.md", summary)
        _copy(run, "report.html", report)
        print(f"{result.outcome}: {result.reason}")
        return str(result.outcome)


def clean_up(spec: str, overrides: str, site: str, run_id: str, engine_run_id: str, state: str, report: str) -> None:
    """`state` is the engine's word for how the pipeline went. It is heard only where the store has nothing to say."""
    from components.steps.plan import planned_run

    with plain_errors():
        try:
            run = planned_run(spec, overrides, site, run_id, engine_run_id)
        except StoreError:
            _abandon(spec, overrides, site, decode(run_id) or engine_run_id)
            raise
        if run is None:
            Path(report).write_text("<p>No run was started. The plan step's log says why.</p>")
            return
        if not run.is_closed():
            from components.steps.argo import was_terminated
            from components.supervision.closing import close_run

            if state.upper().startswith("CANCEL") or was_terminated():
                close_run(run, Outcome.CANCELLED, "The pipeline was cancelled.")
            else:
                close_run(run, Outcome.UNAVAILABLE, "A step of the pipeline was killed before it could say why.")
        _copy(run, "report.html", report)


def _abandon(spec: str, overrides: str, site: str, run_id: str) -> None:
    """With the store away, a spec that is in the parameters themselves still names the gang."""
    from components.supervision.supervisor import Supervisor

    with suppress(MeshmarkError):
        resolved = spec_from_parameters(spec, overrides, site)
        run = Run(open_blobs(resolved.results), run_id)
        run.spec = resolved
        Supervisor(run).abandon()


def _copy(run: Run, part: str, destination: str) -> None:
    Path(destination).write_bytes(run.blobs.read(run.name(part)) or b"")
