"""An empty Google Cloud project: every service's stand-in behind one IAM, and meshmark run in this process against it.

Clients send no token to an endpoint without TLS. So a call that has none is made by `caller`: the user, or the
pipeline's account while its steps run. Hosts get their tokens from a metadata server, as they do on Google Cloud.
"""

import base64
import io
import json
import os
import re
import signal
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from types import SimpleNamespace

from google.auth.credentials import Credentials
from kfp.dsl.executor import Executor

from components.core.clients.google import auth
from components.images.registry import Registries
from components.steps import train_host
from pipelines.cli.main import main
from tests.standins import host_image
from tests.standins.batch import Batch, Compute
from tests.standins.cloud_build import CloudBuild
from tests.standins.cloud_logging import CloudLogging
from tests.standins.discovery import GoogleStandIn, ServiceError
from tests.standins.gcloud import OFFERS, Gcloud, offers
from tests.standins.gke_cluster import GkeApi, GkeServer
from tests.standins.iam import OWNER, Iam
from tests.standins.kubectl import ClusterObjects
from tests.standins.programs import Programs, Refused
from tests.standins.registry import Registry
from tests.standins.server import Response, StandIn
from tests.standins.storage import Storage
from tests.standins.vertex import Vertex

_ARTIFACT_REGISTRY = re.compile(r"([\w-]+)-docker\.pkg\.dev/demo/([^/]+)/")
# A method's permission is SERVICE.COLLECTION.VERB, but for these.
_PERMISSIONS = {
    "storage.objects.insert": "storage.objects.create",
    "cloudbuild.builds.cancel": "cloudbuild.builds.update",
    "aiplatform.schedules.pause": "aiplatform.schedules.update",
    "aiplatform.schedules.resume": "aiplatform.schedules.update",
    "logging.entries.list": "logging.logEntries.list",
}


def _account(email):
    """As a member, and as a resource."""
    email = email.rpartition("/")[2]
    return f"serviceAccount:{email}", f"service-accounts/{email.partition('@')[0]}"


class Project(ExitStack):
    name = "demo"

    def __init__(self, folder, monkeypatch):
        super().__init__()
        self.iam, self.caller, self._folder = Iam(), OWNER, folder
        self.storage, self.registry, logging = Storage(), _Registries(self), CloudLogging()
        self.gcloud = Gcloud(self.name, self.iam, self.storage)
        self.current_context = ClusterObjects()  # The cluster of the user's own kubeconfig.
        self.metadata, self.vertex, self.batch = _Metadata(), Vertex(), _Batch(self, logging)
        self.vertex.hold, self.vertex.containers = True, lambda: _Steps(self)
        self.server = GkeServer(folder, self)
        services = [self.storage, self.vertex, self.batch, logging, _Compute(), _Builds(self), _Secrets()]
        services += [GkeApi(self.gcloud, self.server), _Repositories(self.gcloud)]
        for stand_in in (self.registry, self.metadata, self.server, *services):
            self.enter_context(stand_in)
        for service in services:
            service.authorize = self._authorize
            monkeypatch.setenv(f"MESHMARK_ENDPOINT_{service.api.partition('.')[0].upper()}", service.url)
        programs = {"gcloud": self.gcloud, "kubectl": self._kubectl, "helm": self._helm, "meshmark": self._meshmark}
        self.programs = self.enter_context(Programs(**programs))
        self.host_env = {
            "PATH": host_image.install(folder),
            "GCE_METADATA_HOST": self.metadata.address,
            "MESHMARK_ENDPOINT_STORAGE": self.storage.url,
        }
        self._lead_here(monkeypatch)

    def _lead_here(self, monkeypatch):
        send, sleep = Registries._send, time.sleep
        for name, value in {"STORAGE_EMULATOR_HOST": self.storage.url, **self.programs.env}.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(auth, "default_credentials", lambda: _Token(self))
        monkeypatch.setattr(
            Registries,
            "_send",
            lambda own, method, url, **options: send(
                own, method, re.sub(r"https://([^/]+)/v2", rf"{self.registry.url}/v2/\1", url), **options
            ),
        )
        monkeypatch.setattr(time, "sleep", lambda seconds: sleep(min(seconds, 0.1)))
        # Commands and steps run in threads here, which can neither take signals nor fork.
        monkeypatch.setattr(signal, "signal", lambda *_: None)
        monkeypatch.setattr(train_host, "restarting_on_signal", lambda work: work())

    def meshmark(self, *words):
        """Its exit code, output and errors. Those of a setup script go to this process's own standard error."""
        output, errors, code = io.StringIO(), _Errors(), 0
        with redirect_stdout(output), redirect_stderr(errors):
            try:
                main(list(words))
            except SystemExit as ended:
                code = ended.code or 0
        return SimpleNamespace(code=code, output=output.getvalue(), errors=errors.getvalue())

    def json(self, *words):
        done = self.meshmark(*words, "--json")
        assert done.code == 0, done.output + done.errors
        return json.loads(done.output)

    def run_pipeline(self):
        """Lets Vertex run its newest job, as the job's account. Returns all that Vertex and the steps said."""
        job, execution, said = list(self.vertex.jobs.values())[-1], self.vertex.last, io.StringIO()
        member, root = _account(job["serviceAccount"])[0], job["runtimeConfig"]["gcsOutputDirectory"].split("/")[2]
        needs = [("aiplatform.metadataStores.get",), ("aiplatform.customJobs.create",)]
        needs += [(f"storage.{each}", f"buckets/{root}") for each in ("buckets.get", "objects.create")]
        if not all(self.iam.allows(member, *need) for need in needs):
            return ""
        for executor in job["pipelineSpec"]["deploymentSpec"]["executors"].values():
            assert self.registry.has(executor["container"]["image"])
        with self.acting_as(member), redirect_stdout(said), redirect_stderr(said):
            before = dict(os.environ)
            execution.start()
            execution.wait()
            for name in os.environ.keys() - before.keys():
                del os.environ[name]
        return said.getvalue()

    @contextmanager
    def acting_as(self, member):
        before, self.caller = self.caller, member
        try:
            yield
        finally:
            self.caller = before

    def may_pull(self, member, image):
        if not (own := _ARTIFACT_REGISTRY.match(image)):
            return True
        permission = "artifactregistry.repositories.downloadArtifacts"
        return self.iam.allows(member, permission, f"repositories/{own[1]}/{own[2]}")

    def run_host(self, member, words, env):
        """A container as a gang of one. Returns its exit code, its lines and its termination message."""
        self.metadata.member, message = member, self._folder / "termination-log"
        message.write_text("")
        words = [word.replace("/dev/termination-log", str(message)) for word in words]
        env = env | self.host_env | {"JAX_NUM_PROCESSES": "1", "JAX_PROCESS_ID": "0"}
        with tempfile.TemporaryFile("w+") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            code = (host := subprocess.Popen(words, env=env, start_new_session=True, **streams)).wait()
            with suppress(ProcessLookupError):
                os.killpg(host.pid, signal.SIGKILL)  # The expiry's timer, which would end with the container.
            log.seek(0)
            return code, log.read().splitlines(), message.read_text()

    def _authorize(self, service, request, call):
        member = request.headers.get("Authorization", "").removeprefix("Bearer ") or self.caller
        self.iam.require_api(api := service.api.partition(".")[0])
        permission = ".".join([api, *call.method.split(".")[-2:]])
        name, body = call.parameters.get("name", ""), call.body or {}
        resource = {
            "storage": f"buckets/{call.parameters.get('bucket')}",
            "secretmanager": "/".join(name.split("/")[2:4]),
            "artifactregistry": "/".join(["repositories", *name.split("/")[3::2]]),
        }.get(api, "project")
        self.iam.require(member, _PERMISSIONS.get(permission, permission), resource)
        job = body.get("createPipelineJobRequest", {}).get("pipelineJob", body)
        if email := job.get("serviceAccount") or body.get("allocationPolicy", {}).get("serviceAccount", {}).get(
            "email"
        ):
            self.iam.require(member, "iam.serviceAccounts.actAs", _account(email)[1])

    def _kubectl(self, words, kubeconfig, stdin):
        return self.gcloud.kubeconfigs.get(kubeconfig, self.current_context).kubectl(words, stdin)

    def _helm(self, words, kubeconfig, _):
        return self.gcloud.kubeconfigs.get(kubeconfig, self.current_context).helm(words)

    def _meshmark(self, words, *_):
        if (done := self.meshmark(*words)).code:
            raise Refused(done.errors)
        return done.output


class _Errors(io.StringIO):
    def fileno(self):
        return 2


class _Token(Credentials):
    def __init__(self, project):
        super().__init__()
        self.token = project.caller

    def refresh(self, request):
        pass


class _Steps:
    """Each container's function, called as KFP's executor calls it."""

    def __init__(self, project):
        self._marks = project.vertex.step_marks

    def run(self, container, command_for):
        os.environ.update({each["name"]: each["value"] for each in container.get("env", ())} | self._marks)
        with tempfile.TemporaryDirectory() as folder:
            output, module = Path(folder, "output.json"), {}
            *_, source, _, given, _, function = command_for(str(output), folder)
            exec(source, module)
            try:
                Executor(json.loads(given), module[function]).execute()
            except SystemExit as ended:
                return ended.code, "", ""
            return 0, "", output.read_text() if output.exists() else ""

    def kill(self):
        pass


class _Metadata(StandIn):
    member = None

    def answer(self, request):
        assert request.headers["Metadata-Flavor"] == "Google"
        part = request.path.removeprefix("/computeMetadata/v1/instance/service-accounts/default/")
        # For a pod, GKE gives the name of the pool in place of an address.
        email = self.member.partition(":")[2].partition("[")[0]
        return Response(200, {"token": {"access_token": self.member}, "email": email.encode()}[part])


class _Registries(Registry):
    """All registries, each under its own name. Any image in another's exists."""

    def __init__(self, project):
        super().__init__()
        self._project, self._digests = project, set()

    def push(self, image, content="content"):
        self._digests.add(digest := super().push(image, content))
        return digest

    def has(self, image):
        return image.rpartition("@")[2] in self._digests

    def answer(self, request):
        image = request.path.removeprefix("/v2/").replace("/manifests/", ":")
        if not _ARTIFACT_REGISTRY.match(image):
            self.push(image)
        return super().answer(request) if self._project.may_pull(self._project.caller, image) else Response(403)


class _Repositories(GoogleStandIn):
    api = "artifactregistry.v1"

    def __init__(self, gcloud):
        super().__init__()
        self._gcloud = gcloud

    def projects_locations_repositories_get(self, call):
        if ("repositories", *call.parameters["name"].split("/")[3::2]) not in self._gcloud.things:
            raise ServiceError(404, "Not found.")
        return {"name": call.parameters["name"]}


class _Builds(CloudBuild):
    def __init__(self, project):
        super().__init__(project.storage, project.registry)
        self._iam, self.course = project.iam, [{"status": "SUCCESS"}]

    def advance(self, build, status, **fields):
        source, own = (
            f"buckets/{build['source']['storageSource']['bucket']}",
            _ARTIFACT_REGISTRY.match(build["images"][0]),
        )
        needs = [
            ("FETCH_SOURCE_FAILED", "storage.buckets.get", source),
            ("FETCH_SOURCE_FAILED", "storage.objects.get", source),
            ("LOGGING_FAILURE", "logging.logEntries.create", "project"),
            ("PUSH_NOT_AUTHORIZED", "artifactregistry.repositories.uploadArtifacts", f"repositories/{own[1]}/{own[2]}"),
        ]
        member = _account(build["serviceAccount"])[0]
        if failure := next((kind for kind, *need in needs if not self._iam.allows(member, *need)), None):
            status, fields = "FAILURE", {"failureInfo": {"type": failure}}
        super().advance(build, status, **fields)


class _Secrets(GoogleStandIn):
    api = "secretmanager.v1"

    def projects_secrets_versions_access(self, call):
        return {"name": call.parameters["name"], "payload": {"data": base64.b64encode(b"a secret value").decode()}}


class _Compute(Compute):
    def regions_get(self, call):
        zones = [f"zones/{zone}" for zone in OFFERS if zone.startswith(call.parameters["region"])]
        return super().regions_get(call) | {"zones": zones}

    def machineTypes_get(self, call):
        if not offers(
            call.parameters["zone"], call.parameters.get("machineType") or call.parameters["acceleratorType"]
        ):
            raise ServiceError(404, "The resource was not found.")
        return {"zone": call.parameters["zone"]}

    acceleratorTypes_get = machineTypes_get


class _Batch(Batch):
    def __init__(self, project, logging):
        super().__init__(logging)
        self._project = project

    def run(self, name):
        project, job = self._project, self.jobs[name]
        task, member = job["taskGroups"][0]["taskSpec"], _account(job["allocationPolicy"]["serviceAccount"]["email"])[0]
        (container,) = (each["container"] for each in task["runnables"] if "container" in each)
        assert ("networks", "", "default") in project.gcloud.things
        if not project.iam.allows(member, "batch.states.report"):
            return self.move(name, "FAILED", "no VM has agent reporting correctly within the time window")
        secrets = ("/".join(each.split("/")[2:4]) for each in task["environment"].get("secretVariables", {}).values())
        refused = [each for each in secrets if not project.iam.allows(member, "secretmanager.versions.access", each)]
        code, source, lines = 1, "agent", [f"Permission 'secretmanager.versions.access' denied on {x}" for x in refused]
        self.assign(name)
        if not project.may_pull(member, container["imageUri"]):
            lines = ['docker: denied: Permission "artifactregistry.repositories.downloadArtifacts" denied']
        elif not refused:
            words = [container["entrypoint"], *container["commands"]]
            source, (code, lines, _) = "task", project.run_host(member, words, task["environment"]["variables"])
        for line in lines if project.iam.allows(member, "logging.logEntries.create") else ():
            self.logging.write(job, 0, line, source=source, severity="INFO" if source == "task" else "ERROR")
        return self.end_task(name, 0, code)
