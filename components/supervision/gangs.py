"""From a spec and an attempt's number to the gang that a target starts."""

from components.spec.model import Spec
from components.targets.base import Gang, run_label
from components.workloads.base import open_workload

# The hosts' own deadline falls after the watchdog's, which can give a better reason.
_MARGIN_S = 60.0


def expiry(spec: Spec, *, now: float, admitted_at: float | None = None) -> float:
    """When a gang that is created now must be gone, even if nothing supervises it."""
    latest_admission = now + spec.limits.queue if admitted_at is None else admitted_at
    return latest_admission + spec.limits.total + _MARGIN_S


def make_gang(spec: Spec, *, run_id: str, attempt: int, image: str | None, expires_at: float) -> Gang:
    run_uri = f"{spec.results.rstrip('/')}/runs/{run_id}"
    program = open_workload(spec).program(run_uri=run_uri, attempt=attempt)
    about_the_run = {
        "MESHMARK_RUN_ID": run_id,
        "MESHMARK_ATTEMPT": str(attempt),
        "MESHMARK_OUTPUT": f"{run_uri}/output",
        "MESHMARK_EXPIRES_AT": str(int(expires_at)),
    }
    return Gang(
        run_id=run_id,
        run_uri=run_uri,
        label=run_label(spec.name, run_uri),
        attempt=attempt,
        hosts=spec.machines.total_hosts,
        argv=program.argv,
        env=program.env | spec.env | about_the_run,
        image=image,
        expires_at=expires_at,
    )
