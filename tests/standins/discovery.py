"""Holding requests and answers to a Google API's discovery document, which google-api-python-client ships."""

import importlib.util
import json
import re
from collections import defaultdict, deque
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import unquote

from tests.standins.server import Response, StandIn

_TYPES = {"string": str, "boolean": bool, "integer": int, "number": (int, float), "array": list, "object": dict}
_FORMATS = {
    "int64": r"-?\d+",
    "uint64": r"\d+",
    "google-duration": r"-?\d+(\.\d{1,9})?s",
    "google-datetime": r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[+-]\d\d:\d\d)",
    "byte": r"[\w+/-]*={0,2}",
}
_STATUS_NAMES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    409: "ALREADY_EXISTS",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    503: "UNAVAILABLE",
}


class Violation(Exception):
    """The real service would refuse this request as malformed."""


class ServiceError(Exception):
    """A well-formed request that the service refuses."""

    def __init__(self, code, message="The stand-in was told to fail.", *, reason=None, status=None):
        details = [{"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": reason}] if reason else []
        status = status or _STATUS_NAMES.get(code, "UNKNOWN")
        self.response = Response(
            code, {"error": {"code": code, "message": message, "status": status, "details": details}}
        )


@dataclass
class Call:
    method: str  # The document's id without the API's name, such as projects.locations.builds.create.
    parameters: dict[str, str]  # From the path and the query.
    body: dict | None


class Discovery:
    def __init__(self, api):
        """`api` is NAME.VERSION, such as cloudbuild.v1."""
        package = Path(importlib.util.find_spec("googleapiclient").origin).parent
        self.document = json.loads((package / "discovery_cache" / "documents" / f"{api}.json").read_bytes())
        self.methods = {method["id"].partition(".")[2]: method for method in _methods(self.document)}
        self._paths = {name: re.compile(self._path_pattern(name)) for name in self.methods}

    def problems(self, value, schema, where="body", *, sent=True):
        """What is wrong with `value`. `schema` may be a name. What is `sent` must hold no output-only field."""
        if isinstance(schema, str) or "$ref" in schema:
            schema = self.document["schemas"][schema if isinstance(schema, str) else schema["$ref"]]
        kind = schema.get("type", "any")
        if kind == "any":
            return []
        if not isinstance(value, _TYPES[kind]) or (isinstance(value, bool) and kind != "boolean"):
            return [f"{where} is {value!r}, not of type {kind}"]
        if kind == "array":
            items = (self.problems(item, schema["items"], f"{where}[{i}]", sent=sent) for i, item in enumerate(value))
            return [problem for problems in items for problem in problems]
        if kind == "object":
            return [problem for key in value for problem in self._field_problems(value, key, schema, where, sent)]
        if value not in schema.get("enum", [value]):
            return [f"{where} is {value!r}, not one of {schema['enum']}"]
        pattern = schema.get("pattern") or _FORMATS.get(schema.get("format"))
        if kind == "string" and pattern and not re.fullmatch(pattern, value):
            return [f"{where} is {value!r}, which does not match {pattern}"]
        return []

    def route(self, request):
        """The id of the method that the request calls, and its parameters."""
        for name, method in self.methods.items():
            found = method["httpMethod"] == request.method and self._paths[name].fullmatch(request.path)
            if not found:
                continue
            parameters = {key: unquote(value) for key, value in found.groupdict().items()}
            declared = {**self.document["parameters"], **method.get("parameters", {})}
            if any(self.problems(value, {**declared[key], "type": "string"}) for key, value in parameters.items()):
                continue
            for key, value in request.query:
                if key != "$alt" and declared.get(key, {}).get("location") != "query":
                    raise Violation(f"{name} takes no query parameter {key}")
                parameters[key] = value
            if missing := [key for key, each in declared.items() if each.get("required") and key not in parameters]:
                raise Violation(f"{name} needs {missing}")
            return name, parameters
        raise Violation(f"There is no method {request.method} {request.path}")

    def _path_pattern(self, name):
        def group(match):
            return f"(?P<{match[2]}>{'[^:]+' if match[1] else '[^/:]+'})"

        return re.sub(r"\{(\+?)(\w+)\}", group, f"/{self.document['servicePath']}{self.methods[name]['path']}")

    def _field_problems(self, value, key, schema, where, sent):
        field = schema.get("properties", {}).get(key) or schema.get("additionalProperties")
        if field is None:
            return [f"{where}.{key} is not a field of {schema.get('id')}"]
        if sent and field.get("readOnly"):
            return [f"{where}.{key} is output only"]
        return self.problems(value[key], field, f"{where}.{key}", sent=sent)


@cache
def discovery(api):
    return Discovery(api)


def _methods(resource):
    yield from resource.get("methods", {}).values()
    for child in resource.get("resources", {}).values():
        yield from _methods(child)


class GoogleStandIn(StandIn):
    """A Google service. A subclass names its `api` and writes, for instance, `projects_locations_builds_get(call)`.

    Each returns the answer's JSON, or raises ServiceError or Violation. Both request and answer must fit the document.
    `messages` is the client's module of message types: generated clients send enums as numbers, which only it can name.
    """

    api = None
    messages = None
    authorize = None  # Given the stand-in, the request and the call, it may raise ServiceError.

    def __init__(self):
        super().__init__()
        self.discovery = discovery(self.api)
        self.calls = []
        self._faults = defaultdict(deque)

    def fail(self, verb, *errors, after_effect=False):
        """The next calls to methods whose id ends in `verb` get these errors, if need be after they took effect."""
        self._faults[verb].extend(
            (ServiceError(each) if isinstance(each, int) else each, after_effect) for each in errors
        )

    def called(self, verb):
        return [call for call in self.calls if call.method.rpartition(".")[2] == verb]

    def answer(self, request):
        try:
            call = self._checked_call(request)
            self.calls.append(call)
            if self.authorize:
                self.authorize(self, request, call)
            faults = self._faults[call.method.rpartition(".")[2]]
            error, after_effect = faults.popleft() if faults else (None, True)
            answer = self._handler(call)(call) if after_effect else None
            if error:
                raise error
        except ServiceError as error:
            return error.response
        except Violation as violation:
            self.violations.append(str(violation))
            return ServiceError(400, str(violation)).response
        if isinstance(answer, Response):
            return answer
        problems = self.discovery.problems(
            answer, self.discovery.methods[call.method]["response"], "answer", sent=False
        )
        assert not problems, problems
        return Response(200, answer)

    def _handler(self, call):
        if handler := getattr(self, call.method.replace(".", "_"), None):
            return handler
        raise Violation(f"{call.method} is not a method that meshmark should call")

    def _checked_call(self, request):
        name, parameters = self.discovery.route(request)
        schema = self.discovery.methods[name].get("request")
        if schema is None:
            return Call(name, parameters, None)
        body = json.loads(request.body or "{}")
        # A document prefixes some names, as in GoogleCloudAiplatformV1PipelineJob.
        if message := getattr(self.messages, re.sub(r"^Google\w+V\d\w*?(?=[A-Z])", "", schema["$ref"]), None):
            body = _with_enum_names(body, message.pb().DESCRIPTOR)
        if problems := self.discovery.problems(body, schema):
            raise Violation("; ".join(problems))
        return Call(name, parameters, body)


def _with_enum_names(body, descriptor):
    def named(value, field):
        if isinstance(value, list):
            return [named(item, field) for item in value]
        if field.enum_type and isinstance(value, int):
            return field.enum_type.values_by_number[value].name
        if not (field.message_type and isinstance(value, dict)) or field.message_type.file.package == "google.protobuf":
            return value
        if field.message_type.GetOptions().map_entry:
            return {key: named(item, field.message_type.fields_by_name["value"]) for key, item in value.items()}
        return _with_enum_names(value, field.message_type)

    fields = {field.json_name: field for field in descriptor.fields}
    return {key: named(value, fields[key]) if key in fields else value for key, value in body.items()}
