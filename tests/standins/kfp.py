"""A KFP API server, held to the REST schema that kubeflow/pipelines publishes. It executes the runs it is given."""

import json
import os
import re
import uuid
from collections import defaultdict, deque
from functools import cache
from pathlib import Path

import jsonschema
import pytest

from tests.standins.discovery import Violation
from tests.standins.pipeline import Executes, pipeline_problems
from tests.standins.server import Response, StandIn

_SCHEMA = "kfp_api_single_file.swagger.json"
_PAGE = 2  # Small, so that a client that reads one page is found out.


class Refusal(Exception):
    def __init__(self, status, message):
        self.response = Response(status, {"code": 2, "message": message, "details": []})


@cache
def _swagger():
    file = Path(os.environ.get("MESHMARK_SCHEMAS", ""), _SCHEMA)
    if not file.is_file():
        pytest.skip(
            f"Set MESHMARK_SCHEMAS to a folder that holds backend/api/v2beta1/swagger/{_SCHEMA} "
            "of kubeflow/pipelines on GitHub."
        )
    document = json.loads(file.read_bytes())
    for definition in document["definitions"].values():
        if "properties" in definition:
            definition.setdefault("additionalProperties", False)
    # It is listed as an object, but is a google.protobuf.Value.
    document["definitions"]["v2beta1RuntimeConfig"]["properties"]["parameters"] = {"type": "object"}
    # Protocol buffers read a 64-bit integer from a number too, and kfp.Client sends one.
    document["definitions"]["v2beta1RecurringRun"]["properties"]["max_concurrency"]["type"] = ["string", "integer"]
    return document


class Kfp(Executes, StandIn):
    step_marks = {"KFP_POD_NAME": "step"}  # noqa: RUF012
    exit_task_on_cancel = True

    def __init__(self):
        super().__init__()
        self._document = _swagger()
        self.token = None
        self.profiles = None  # The namespaces that the user may use, on a multi-user installation.
        self.experiments, self.runs, self.recurring = {}, {}, {}
        self.orphaned = []
        self._missed = set()  # The schedules that came due while they were paused.
        self.slow_to_answer = False  # Whether a question about a run is answered only once the run has ended.
        self._faults = defaultdict(deque)

    def fail(self, operation, *statuses, after_effect=False):
        self._faults[operation].extend((status, after_effect) for status in statuses)

    def fire(self, recurring_run_id):
        """What the server does when a schedule is due."""
        kept = ("display_name", "experiment_id", "pipeline_spec", "runtime_config")
        with self.lock:
            if self.recurring[recurring_run_id]["status"] == "DISABLED":
                self._missed.add(recurring_run_id)
                return None
            return self.CreateRun({}, {key: self.recurring[recurring_run_id][key] for key in kept})["run_id"]

    def answer(self, request):
        if self.token and request.headers.get("Authorization") != f"Bearer {self.token}":
            return Response(302, b"", {"Location": "/dex/auth"})
        if not request.path.startswith("/apis/"):
            return Response(200, b"<html>Kubeflow</html>")
        try:
            name, parameters, body, schema = self._checked(request)
            status, after_effect = self._faults[name].popleft() if self._faults[name] else (None, True)
            answer = getattr(self, name)(parameters, body) if after_effect else None
            if status:
                raise Refusal(status, "The stand-in was told to fail.")
            self._validate(answer, schema)
        except Refusal as refusal:
            return refusal.response
        except Violation as violation:
            self.violations.append(str(violation))
            return Refusal(400, str(violation)).response
        return Response(200, answer)

    def GetHealthz(self, parameters, body):
        return {"multi_user": True} if self.profiles else {}

    def ListExperiments(self, parameters, body):
        namespace = self._namespace(parameters.get("namespace"))
        mine = [each for each in self.experiments.values() if each.get("namespace") == namespace]
        return _page("experiments", mine, parameters)

    def GetExperiment(self, parameters, body):
        return _found(self.experiments, parameters["experiment_id"])

    def CreateExperiment(self, parameters, body):
        identity = (body["display_name"], self._namespace(body.get("namespace")))
        if identity in [(each["display_name"], each.get("namespace")) for each in self.experiments.values()]:
            raise Refusal(409, "The name is taken.")
        return _added(self.experiments, "experiment_id", {key: value for key, value in body.items() if value})

    def CreateRun(self, parameters, body):
        self._check_pipeline(body)
        run_id = _added(self.runs, "run_id", body)["run_id"]
        self.execute(run_id, body["pipeline_spec"], body["runtime_config"].get("parameters", {}), run_id)
        return self._run(run_id)

    def GetRun(self, parameters, body):
        if self.slow_to_answer:
            self.executions[parameters["run_id"]].wait()
        return self._run(parameters["run_id"])

    def _run(self, run_id):
        run, execution = _found(self.runs, run_id), self.executions[run_id]
        history = ["PENDING", *["CANCELING"] * execution.cancelled]
        state = {"CANCELLED": "FAILED", "RUNNING": history[-1] if execution.cancelled else "RUNNING"}.get(
            execution.state, execution.state
        )
        return run | {"state": state, "state_history": [{"state": each} for each in (*history, state)]}

    def ListRuns(self, parameters, body):
        mine = [run for run in self.runs.values() if run["experiment_id"] == parameters["experiment_id"]]
        return _page("runs", mine, parameters)

    def TerminateRun(self, parameters, body):
        if self.GetRun(parameters, None)["state"] not in ("PENDING", "RUNNING"):
            raise Refusal(400, "Failed to terminate a run. Row not found.")
        self.executions[parameters["run_id"]].cancel()
        return {}

    def CreateRecurringRun(self, parameters, body):
        self._check_pipeline(body)
        fields = body["trigger"]["cron_schedule"]["cron"].split()
        if len(fields) != 6 or not all(re.fullmatch(r"[\d*,/-]+", field) for field in fields) or "7" in fields[-1]:
            raise Violation(f"KFP would misread the cron {fields}")
        if given := body.keys() & {"recurring_run_id", "created_at", "status"}:
            raise Violation(f"{given} is output only")
        status = "DISABLED" if body["mode"] == "DISABLE" else "ENABLED"
        return _added(self.recurring, "recurring_run_id", body | {"status": status})

    def GetRecurringRun(self, parameters, body):
        return _found(self.recurring, parameters["recurring_run_id"])

    def ListRecurringRuns(self, parameters, body):
        namespace = self._namespace(parameters.get("namespace"))
        every = self.recurring.values()
        mine = [each for each in every if self.experiments[each["experiment_id"]].get("namespace") == namespace]
        return _page("recurringRuns", mine, parameters)

    def DisableRecurringRun(self, parameters, body):
        self.GetRecurringRun(parameters, None)["status"] = "DISABLED"
        return {}

    def EnableRecurringRun(self, parameters, body):
        self.GetRecurringRun(parameters, None)["status"] = "ENABLED"
        if parameters["recurring_run_id"] in self._missed:  # no_catchup skips all the missed times but the last.
            self.fire(parameters["recurring_run_id"])
        return {}

    def DeleteRecurringRun(self, parameters, body):
        self.recurring.pop(self.GetRecurringRun(parameters, None)["recurring_run_id"])
        self.orphaned.append(parameters.get("propagation_policy") == "ORPHAN")
        return {}

    def _namespace(self, namespace):
        if self.profiles is None:
            return None
        if not namespace:
            raise Refusal(400, "A namespace is needed in multi-user mode.")
        if namespace not in self.profiles:
            raise Refusal(403, f"User is not authorized in namespace {namespace}.")
        return namespace

    def _check_pipeline(self, body):
        _found(self.experiments, body["experiment_id"])
        if problems := pipeline_problems(body["pipeline_spec"], body["runtime_config"].get("parameters", {})):
            raise Violation("; ".join(problems))

    def _checked(self, request):
        for template, operations in self._document["paths"].items():
            found = re.fullmatch(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/:]+)", template), request.path)
            if not (found and (operation := operations.get(request.method.lower()))):
                continue
            declared = {each["name"]: each for each in operation.get("parameters", ())}
            for key, value in request.query:
                if declared.get(key, {}).get("in") != "query" or value not in declared[key].get("enum", [value]):
                    raise Violation(f"{operation['operationId']} takes no {key}={value}")
            body = None
            for schema in (each["schema"] for each in declared.values() if each["in"] == "body"):
                self._validate(body := json.loads(request.body), schema)
            name = operation["operationId"].partition("_")[2]
            return name, found.groupdict() | dict(request.query), body, operation["responses"]["200"]["schema"]
        raise Violation(f"There is no method {request.method} {request.path}")

    def _validate(self, value, schema):
        validator = jsonschema.Draft4Validator(schema | {"definitions": self._document["definitions"]})
        if error := next(validator.iter_errors(value), None):
            raise Violation(f"{error.json_path}: {error.message[:300]}")


def _added(items, key, body):
    made = body | {key: str(uuid.uuid4()), "created_at": "2026-01-01T00:00:00Z"}
    items[made[key]] = made
    return made


def _found(items, key):
    if key not in items:
        raise Refusal(404, f"{key} not found.")
    return items[key]


def _page(key, items, parameters):
    for predicate in json.loads(parameters.get("filter") or "{}").get("predicates", ()):
        wanted, equals = predicate["stringValue"], predicate["operation"] in ("EQUALS", 1)
        items = [each for each in items if (each.get(predicate["key"]) == wanted) == equals]
    start = int(parameters.get("page_token") or 0)
    more = {"next_page_token": str(start + _PAGE)} if start + _PAGE < len(items) else {}
    return {key: items[start : start + _PAGE], "total_size": len(items), **more} if items else {}
