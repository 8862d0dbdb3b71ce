"""What a run would create, and whether it could start now."""

from dataclasses import replace
from typing import Any

from components.campaigns.experiments.planning import confirmation_warnings
from components.core.readiness import Finding, Level
from components.images.host_image import describe_image
from components.run.readiness import check_readiness, prospective_gang
from components.spec.credentials import for_display
from components.spec.model import Spec
from components.targets.registry import open_target
from components.workloads.fit import compile_for_target
from components.workloads.registry import open_workload
from pipelines.api.site_notes import with_store_origin

_EXAMPLE_RUN_ID = "run-id"


def plan_run(spec: Spec, *, compile_step: bool = False) -> dict[str, Any]:
    """A document for people to read. The workload adds sections of its own. It needs no network."""
    shown = for_display(spec)
    planned: dict[str, Any] = {
        "spec": shown.model_dump(mode="json", exclude_none=True),
        "manifests": open_target(shown).manifests(prospective_gang(shown, _EXAMPLE_RUN_ID)),
        "hardware": spec.machines.to_json(),
        "image": describe_image(spec),
        **open_workload(spec).describe(),
    }
    if warnings := confirmation_warnings(spec):
        planned["warnings"] = [*planned.get("warnings", []), *warnings]
    if compile_step:
        planned["compiled"] = compile_for_target(spec)
    return planned


def check_run(spec: Spec) -> list[Finding]:
    return [
        replace(finding, message=with_store_origin(finding.message, spec.results))
        if (finding.subject, finding.level) == ("results", Level.NEVER)
        else finding
        for finding in check_readiness(spec, open_target(spec), prospective_gang(spec, _EXAMPLE_RUN_ID))
    ]
