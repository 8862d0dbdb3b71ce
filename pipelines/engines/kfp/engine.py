"""Kubeflow Pipelines in a cluster, standalone or multi-user."""

import json
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from components.core.errors import BadInputError, ConflictError, MeshmarkError, NotFoundError
from components.spec.model import Spec
from components.spec.target import CloudNeeds
from components.steps.environment import KFP
from components.store.ledger import Ledger
from pipelines.engines.base import Followed, StepsRun
from pipelines.engines.cron import Timing, parse_zone
from pipelines.engines.following import Follower
from pipelines.engines.kfp.api import NO_ENDPOINT, KfpApi, console_of, endpoint_of
from pipelines.engines.remote import (
    SCHEDULE_PREFIX,
    Job,
    PipelinePhase,
    PipelineState,
    RequestBody,
    Schedule,
    short_name,
)
from pipelines.engines.submission import submit

_PHASES = {
    **dict.fromkeys(("SUCCEEDED", "FAILED", "SKIPPED"), PipelinePhase.ENDED),
    "CANCELING": PipelinePhase.STOPPING,
    "CANCELED": PipelinePhase.CANCELLED,
}
_SCHEDULE_FIELDS = (
    *("display_name", "description", "experiment_id", "service_account"),
    *("pipeline_spec", "runtime_config", "trigger", "max_concurrency", "no_catchup"),
)


class Kfp:
    name = KFP.name
    title = "Kubeflow Pipelines"
    steps_run = StepsRun.IN_CLUSTER
    cloud_needs = CloudNeeds(apis=("iamcredentials",))
    longest_step_days = KFP.longest_step_days
    steps_know_engine_id = True

    def __init__(self, spec: Spec) -> None:
        self.spec, self._section = spec, spec.engine

    def missing_settings(self) -> list[str]:
        return [] if endpoint_of(self.spec) else [NO_ENDPOINT]

    def start(self, ledger: Ledger, *, verbose: bool) -> Followed:
        return Follower(ledger, self, submit(self, ledger))

    def connect(self) -> None:
        _ = self._namespace

    def run_request(self, job: Job, run_id: str) -> RequestBody:
        return {"display_name": f"{job.name[:60]} {run_id[-60:]}", **self._common(job)}

    def submit(self, job: Job, run_id: str) -> str:
        body = self.run_request(job, run_id) | {"experiment_id": self._experiment_id}
        only = {"experiment_id": self._experiment_id, "filter": _named(body["display_name"])}
        tried = False

        def create() -> Any:
            nonlocal tried
            # The server makes the id, so only a look tells whether a try that got no answer started a run.
            earlier = (
                self._api.pages("run_service_list_runs", "runs", namespace=self._namespace, **only) if tried else ()
            )
            tried = True
            mine = (run for run in earlier if run.get("runtime_config", {}).get("parameters") == job.parameters)
            return next(mine, None) or self._api.send("run_service_create_run", body)

        return str(self._api.call("start the pipeline", create)["run_id"])

    def link(self, engine_id: str) -> str:
        return self._page(f"runs/details/{engine_id}")

    def state(self, engine_id: str) -> PipelineState:
        run = self._call("read the pipeline run", "run_service_get_run", engine_id)
        word, said = run.get("state", "PENDING"), run.get("error", {}).get("message", "")[:600].rstrip(".")
        phase = _PHASES.get(word, PipelinePhase.ACTIVE)
        # A terminated run goes through CANCELING and ends as FAILED.
        if phase is PipelinePhase.ENDED and any(
            each.get("state") == "CANCELING" for each in run.get("state_history", ())
        ):
            phase = PipelinePhase.CANCELLED
        return PipelineState(phase, f"{word}: {said}" if said else word)

    def cancel(self, engine_id: str) -> None:
        with suppress(NotFoundError):
            if self.state(engine_id).phase is PipelinePhase.ACTIVE:
                try:
                    self._call("cancel the pipeline run", "run_service_terminate_run", engine_id)
                except MeshmarkError:
                    if self.state(engine_id).phase is PipelinePhase.ACTIVE:
                        raise

    def timezone_for(self, wanted: str | None) -> str:
        own = parse_zone(self._section.timezone).key
        if wanted and parse_zone(wanted).key.removeprefix("Etc/") != own.removeprefix("Etc/"):
            raise BadInputError(
                f"KFP cannot honour the time zone {wanted}: it reads every schedule in its installation's, which is "
                f"{own}. Write --cron in {own} and leave --timezone out. If the installation's CRON_SCHEDULE_TIMEZONE "
                f"is {wanted}, set engine.timezone={wanted}."
            )
        return own

    def schedule_request(self, job: Job, timing: Timing) -> RequestBody:
        return {
            "display_name": SCHEDULE_PREFIX + short_name(job.name),
            # Seconds come first. KFP takes five fields too, and would run `0 2 * * *` every hour.
            "trigger": {"cron_schedule": {"cron": f"0 {timing.cron}"}},
            "max_concurrency": "1",
            "no_catchup": True,
            "mode": "ENABLE",
            **self._common(job),
        }

    def add_schedule(self, job: Job, timing: Timing, *, paused: bool) -> Schedule:
        body = self.schedule_request(job, timing) | {"experiment_id": self._experiment_id}
        return self._create_schedule("create the schedule", body, paused=paused)

    def schedules(self) -> list[Schedule]:
        namespace, method = self._namespace, "recurring_run_service_list_recurring_runs"
        found = self._api.call(
            "list the schedules", lambda: list(self._api.pages(method, "recurringRuns", namespace=namespace))
        )
        return [self._as_schedule(each) for each in found if each.get("display_name", "").startswith(SCHEDULE_PREFIX)]

    def set_paused(self, schedule: Schedule, paused: bool) -> Schedule:
        if paused:
            self._call("pause the schedule", "recurring_run_service_disable_recurring_run", schedule.id)
            return replace(schedule, paused=True)
        # Even with no_catchup, a schedule that is enabled starts its last missed run at once. A copy has missed none.
        found = self._call("resume the schedule", "recurring_run_service_get_recurring_run", schedule.id)
        body = {key: found[key] for key in _SCHEDULE_FIELDS if key in found}
        return self._create_schedule("resume the schedule", body, paused=False)

    def delete_schedule(self, schedule: Schedule) -> None:
        # Kubernetes would otherwise delete a run that is under way, with no exit task to free its hosts.
        with suppress(NotFoundError):
            method = "recurring_run_service_delete_recurring_run"
            self._call("delete the schedule", method, schedule.id, propagation_policy="ORPHAN")

    def _create_schedule(self, doing: str, body: RequestBody, *, paused: bool) -> Schedule:
        body = body | {"mode": "DISABLE" if paused else "ENABLE"}
        return self._as_schedule(self._call(doing, "recurring_run_service_create_recurring_run", body))

    def _common(self, job: Job) -> RequestBody:
        root, account = self._section.root, self._section.service_account
        return {
            "runtime_config": {"parameters": job.parameters, **({"pipeline_root": root} if root else {})},
            **({"service_account": account} if account else {}),
            "pipeline_spec": job.pipeline,
        }

    def _as_schedule(self, found: dict[str, Any]) -> Schedule:
        cron = found.get("trigger", {}).get("cron_schedule", {}).get("cron", "")
        return Schedule(
            id=found["recurring_run_id"],
            name=found["display_name"].removeprefix(SCHEDULE_PREFIX),
            cron=cron.removeprefix("0 "),
            timezone=self._section.timezone,
            paused=found.get("status") != "ENABLED",
            suite_plan=found.get("runtime_config", {}).get("parameters", {}).get("campaign"),
            link=self._page(f"recurringrun/details/{found['recurring_run_id']}"),
        )

    def _page(self, path: str) -> str:
        return f"{console_of(self.spec)}/#/{path}"

    def _call(self, doing: str, method: str, *arguments: Any, **options: Any) -> Any:
        return self._api.call(doing, lambda: self._api.send(method, *arguments, **options))

    @cached_property
    def _api(self) -> KfpApi:
        return KfpApi(self.spec)

    @cached_property
    def _namespace(self) -> str | None:
        """A standalone installation takes none."""
        if not self._call("reach KFP", "healthz_service_get_healthz").get("multi_user"):
            return None
        if self._section.namespace is None:
            raise BadInputError(
                "This KFP is multi-user. Set engine.namespace to your profile: `kubectl get profiles` lists them."
            )
        return self._section.namespace

    @cached_property
    def _experiment_id(self) -> str:
        name, namespace = self._section.experiment, self._namespace

        def find() -> Any:
            method = "experiment_service_list_experiments"
            found = self._call("find the experiment", method, filter=_named(name), namespace=namespace)
            return next(iter(found.get("experiments") or ()), None)

        if (experiment := find()) is None:
            body = {"display_name": name, **({"namespace": namespace} if namespace else {})}
            try:
                experiment = self._call("create the experiment", "experiment_service_create_experiment", body)
            except ConflictError:  # Another run was first.
                if (experiment := find()) is None:
                    raise
        return str(experiment["experiment_id"])


def _named(name: str) -> str:
    return json.dumps({"predicates": [{"operation": "EQUALS", "key": "display_name", "stringValue": name}]})
