"""Handing a run to a remote engine without following it."""

from dataclasses import dataclass

from components.campaigns.experiments.planning import confirmation_warnings
from components.spec.model import Spec
from pipelines.api.run import new_run_id
from pipelines.engines import submission
from pipelines.engines.registry import open_remote_engine
from pipelines.engines.remote import Request
from pipelines.engines.signals import interruptible


@dataclass(frozen=True, kw_only=True)
class Submitted:
    run_id: str
    engine_title: str
    engine_id: str
    link: str


def preview_run(spec: Spec, engine: str, run_id: str | None = None) -> tuple[Request, list[str]]:
    """The request that `submit_run` would send, and warnings."""
    request, warnings = submission.preview(open_remote_engine(engine, spec), run_id or new_run_id())
    return request, [*warnings, *confirmation_warnings(spec)]


def submit_run(spec: Spec, engine: str, run_id: str | None = None) -> Submitted:
    opened = open_remote_engine(engine, spec)
    with interruptible("submitting the run", received=[]):
        run, note = submission.submit(opened, run_id or new_run_id())
    return Submitted(run_id=run.id, engine_title=opened.title, engine_id=note.id, link=note.link)
