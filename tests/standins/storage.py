"""The part of Cloud Storage's JSON API that gcsfs and TensorStore use to read, write, list and delete."""

import base64
import email
import hashlib
import itertools
import json
import re
from contextlib import contextmanager
from dataclasses import replace
from urllib.parse import unquote

from tests.standins.discovery import Call, GoogleStandIn, ServiceError
from tests.standins.server import Response


class Storage(GoogleStandIn):
    api = "storage.v1"

    def __init__(self, *buckets):
        super().__init__()
        self.buckets = {name: {} for name in buckets}
        self.forbidden = ()  # HTTP methods.
        self._upload = self._range = None
        self._metadata, self._generations, self._sessions = {}, {}, []
        self._next_generation = itertools.count(2)

    def answer(self, request):
        """Media travels on paths of its own. An upload's description comes before its bytes, or in its query."""
        if request.method in self.forbidden:
            return ServiceError(403, "The caller does not have that access to the bucket.").response
        if request.path.startswith("/batch/"):
            try:
                return self._delete_many(request)
            except ServiceError as error:
                return error.response
        query, self._range = dict(request.query), request.headers.get("Range")
        if query.get("uploadType") == "resumable":
            self._sessions.append(request)
            return Response(200, {}, {"Location": f"{self.url}/session?upload_id={len(self._sessions) - 1}"})
        if request.path == "/session":
            self._upload, request = request.body, self._sessions[int(query["upload_id"])]
        elif query.get("uploadType") == "media":
            self._upload, request = request.body, replace(request, body=b"{}")
        elif request.path.startswith("/upload/"):
            boundary = email.message_from_string(f"Content-Type: {request.headers['Content-Type']}").get_boundary()
            parts = re.split(rb"\r?\n?--" + re.escape(boundary.encode()), request.body)[1:3]
            description, self._upload = (re.split(rb"\r?\n\r?\n", part, maxsplit=1)[1] for part in parts)
            fields = {key: value for key, value in json.loads(description).items() if value is not None}
            request = replace(request, body=json.dumps(fields).encode())
        # TensorStore adds a random parameter to defeat caches, which the service ignores.
        known = [(key, value) for key, value in request.query if key != "tensorstore"]
        return super().answer(replace(request, path=re.sub(r"^/(upload|download)", "", request.path), query=known))

    def _delete_many(self, request):
        parts = []
        for number, (bucket, name) in enumerate(re.findall(r"DELETE \S*/b/([^/]+)/o/([^\s?]+)", request.body.decode())):
            if self.authorize:
                self.authorize(self, request, Call("objects.delete", {"bucket": bucket}, None))
            status = "404 Not Found" if self.buckets[bucket].pop(unquote(name), None) is None else "204 No Content"
            head = f"Content-Type: application/http\r\nContent-ID: <response-b+{number + 1}>"
            parts.append(f"--part\r\n{head}\r\n\r\nHTTP/1.1 {status}\r\n\r\n")
        return Response(200, f"{''.join(parts)}--part--".encode(), {"Content-Type": "multipart/mixed; boundary=part"})

    def buckets_get(self, call):
        self._objects(call)
        return {"kind": "storage#bucket", "name": call.parameters["bucket"]}

    def objects_insert(self, call):
        name = call.parameters.get("name") or call.body["name"]
        self._require_generation(call, name)
        self._objects(call)[name] = self._upload
        self._metadata[call.parameters["bucket"], name] = call.body.get("metadata", {})
        self._generations[call.parameters["bucket"], name] = next(self._next_generation)
        return self._describe(call, name)

    def objects_delete(self, call):
        if self._objects(call).pop(call.parameters["object"], None) is None:
            raise ServiceError(404, "No such object.")
        return Response(204)

    def objects_get(self, call):
        name = call.parameters["object"]
        if (data := self._objects(call).get(name)) is None:
            raise ServiceError(404, "No such object.")
        self._require_generation(call, name)
        if call.parameters.get("ifGenerationNotMatch") == self._generation(call, name):
            return Response(304)
        if call.parameters.get("alt") != "media":
            return self._describe(call, name)
        headers = {"x-goog-generation": self._generation(call, name)}
        if not (wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", self._range or "")):
            return Response(200, data, headers)
        first, last = int(wanted[1]), min(len(data) - 1, int(wanted[2] or len(data)))
        return Response(206, data[first : last + 1], headers | {"Content-Range": f"bytes {first}-{last}/{len(data)}"})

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
            raise ServiceError(404, "The specified bucket does not exist.")
        return self.buckets[call.parameters["bucket"]]

    def _generation(self, call, name):
        return str(self._generations.get((call.parameters["bucket"], name), 1) if name in self._objects(call) else 0)

    def _require_generation(self, call, name):
        if call.parameters.get("ifGenerationMatch") not in (None, self._generation(call, name)):
            raise ServiceError(412, "At least one of the pre-conditions you specified did not hold.")

    def _describe(self, call, name):
        data = self._objects(call)[name]
        md5 = base64.b64encode(hashlib.md5(data).digest()).decode()
        return {
            "kind": "storage#object",
            "bucket": call.parameters["bucket"],
            "name": name,
            "size": str(len(data)),
            "generation": self._generation(call, name),
            "md5Hash": md5,
            "metadata": self._metadata.get((call.parameters["bucket"], name), {}),
        }


@contextmanager
def cloud_storage(monkeypatch, *buckets):
    """The stand-in, with this process and its children pointed at it."""
    with Storage(*buckets) as storage:
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", storage.url)
        yield storage
