"""The part of Cloud Storage's JSON API that gcsfs uses to read, write, list and delete."""

import base64
import email
import hashlib
import json
import re
from contextlib import contextmanager
from dataclasses import replace

from tests.standins.discovery import ApiError, GoogleStandIn
from tests.standins.server import Response


class Storage(GoogleStandIn):
    api = "storage.v1"

    def __init__(self, *buckets):
        super().__init__()
        self.buckets = {name: {} for name in buckets}
        self._upload = None
        self._metadata = {}

    def answer(self, request):
        """Media travels on paths of its own, and an upload's body is its description and then its bytes."""
        if request.path.startswith("/upload/"):
            boundary = email.message_from_string(f"Content-Type: {request.headers['Content-Type']}").get_boundary()
            parts = re.split(rb"\r?\n?--" + re.escape(boundary.encode()), request.body)[1:3]
            description, self._upload = (re.split(rb"\r?\n\r?\n", part, maxsplit=1)[1] for part in parts)
            fields = {key: value for key, value in json.loads(description).items() if value is not None}
            request = replace(request, body=json.dumps(fields).encode())
        return super().answer(replace(request, path=re.sub(r"^/(upload|download)", "", request.path)))

    def objects_insert(self, call):
        objects, name = self._objects(call), call.body["name"]
        if call.parameters.get("ifGenerationMatch") == "0" and name in objects:
            raise ApiError(412, "At least one of the pre-conditions you specified did not hold.")
        objects[name] = self._upload
        self._metadata[call.parameters["bucket"], name] = call.body.get("metadata", {})
        return self._describe(call, name)

    def objects_delete(self, call):
        if self._objects(call).pop(call.parameters["object"], None) is None:
            raise ApiError(404, "No such object.")
        return Response(204)

    def objects_get(self, call):
        name = call.parameters["object"]
        if name not in self._objects(call):
            raise ApiError(404, "No such object.")
        if call.parameters.get("alt") == "media":
            return Response(200, self._objects(call)[name])
        return self._describe(call, name)

    def objects_list(self, call):
        prefix, delimiter = call.parameters.get("prefix", ""), call.parameters.get("delimiter")
        items, prefixes = [], set()
        for name in sorted(name for name in self._objects(call) if name.startswith(prefix)):
            if delimiter and delimiter in name[len(prefix) :]:
                prefixes.add(name[: name.index(delimiter, len(prefix)) + 1])
            else:
                items.append(self._describe(call, name))
        return {"kind": "storage#objects", "items": items, "prefixes": sorted(prefixes)}

    def _objects(self, call):
        if call.parameters["bucket"] not in self.buckets:
            raise ApiError(404, "The specified bucket does not exist.")
        return self.buckets[call.parameters["bucket"]]

    def _describe(self, call, name):
        data = self._objects(call)[name]
        md5 = base64.b64encode(hashlib.md5(data).digest()).decode()
        return {
            "kind": "storage#object",
            "bucket": call.parameters["bucket"],
            "name": name,
            "size": str(len(data)),
            "md5Hash": md5,
            "metadata": self._metadata.get((call.parameters["bucket"], name), {}),
        }


@contextmanager
def cloud_storage(monkeypatch, *buckets):
    """The stand-in, with this process and its children pointed at it."""
    with Storage(*buckets) as storage:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", storage.url)
        yield storage
