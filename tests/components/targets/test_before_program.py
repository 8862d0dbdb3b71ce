"""A host's real command, from its manifest, as processes of this machine."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from components.run.gangs import make_gang
from components.spec.load import load_spec
from components.targets import before_program
from components.targets.kubernetes.manifests import COORDINATOR_PORT, template_of
from components.targets.registry import open_target
from tests.standins.discovery import ServiceError
from tests.standins.server import Response, StandIn
from tests.standins.storage import Storage

ON_GKE = ("target.cluster=c", "cloud.project=p", "results=gs://results", "target.service_account=hosts")
WRITES = {"kind": "command", "command": 'echo started "$MESHMARK_OUTPUT"'}
JOINS = """
import os, jax
jax.distributed.initialize(
    os.environ["JAX_COORDINATOR_ADDRESS"], int(os.environ["JAX_NUM_PROCESSES"]), int(os.environ["JAX_PROCESS_ID"])
)
print("joined", jax.local_device_count())
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Starts one host of a Job, and returns a function that waits for its exit code and output."""
    monkeypatch.setattr(before_program, "PEERS_PORT", free_port())
    coordinator = f"127.0.0.1:{free_port()}"

    def start(workload, *overrides, host=0, **env):
        spec = load_spec(json.dumps({"target": {"kind": "job"}, "workload": workload}), overrides, site="")
        gang = make_gang(spec, run_id="r", attempt=0, image="image", expires_at=time.time() + 3600)
        (container,) = template_of(open_target(spec).manifests(gang)[0])["spec"]["containers"]
        words = [word.replace("$$", "$") for word in container["command"] + container["args"]]
        words[2] = words[2].replace("/dev/termination-log", os.devnull)
        given = {each["name"]: each.get("value", str(host)) for each in container["env"]}
        given |= {"PATH": f"{Path(sys.executable).parent}:/usr/bin:/bin", "JAX_COORDINATOR_ADDRESS": coordinator}
        log = stack.enter_context((tmp_path / f"host-{host}").open("w+"))
        process = subprocess.Popen(words, env=given | env, stdout=log, stderr=log, start_new_session=True)
        stack.callback(end, process)
        return lambda: (process.wait(200), Path(log.name).read_text())

    def end(process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    with ExitStack() as stack:
        yield start


def test_no_program_starts_before_the_last_host_has_come(start):
    workload = {"kind": "command", "command": 'touch "started-$JAX_PROCESS_ID"'}
    early = [start(workload, "hardware.hosts=3", host=host) for host in (1, 0)]
    while True:  # Until host 0 counts. A stranger's call, such as this one, is no host.
        with suppress(OSError), socket.create_connection(("127.0.0.1", before_program.PEERS_PORT)) as link:
            link.sendall(b"GET / HTTP/1.1")
            break
        time.sleep(0.05)
    time.sleep(1.5)
    assert list(Path().glob("started-*")) == []

    last = start(workload, "hardware.hosts=3", host=2)

    assert [wait()[0] for wait in (*early, last)] == [0, 0, 0]
    assert len(list(Path().glob("started-*"))) == 3


def test_the_hosts_need_no_other_port_than_the_coordinators():
    assert before_program.PEERS_PORT == COORDINATOR_PORT


def test_the_port_is_free_for_the_program_once_the_hosts_have_met(start):
    binds = f"import socket; socket.socket().bind(('127.0.0.1', {before_program.PEERS_PORT}))"
    commands = (["python3", "-c", binds], "true", "true")

    hosts = [start({"kind": "command", "command": each}, "hardware.hosts=3", host=n) for n, each in enumerate(commands)]

    assert [wait()[0] for wait in hosts] == [0, 0, 0]


@pytest.mark.parametrize(("host", "words"), [(0, "host 1, 2 did not reach host 0"), (1, "host 0, at 127.0.0.1:")])
def test_a_host_whose_peers_never_come_says_which(start, monkeypatch, host, words):
    monkeypatch.setattr(before_program, "_MARGIN_S", 0)

    code, output = start(WRITES, "hardware.hosts=3", "limits.start=1s", host=host)()

    assert (code, f"meshmark: {words}" in output, "started" in output) == (1, True, False)


def test_jax_starts_in_a_pod_with_no_token_although_it_has_the_kubernetes_client(start):
    workload, in_a_pod = {"kind": "command", "command": ["python3", "-c", JOINS]}, {"KUBERNETES_SERVICE_PORT": "9"}
    in_a_pod |= {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "TPU_SKIP_MDS_QUERY": "1"}

    code, output = start(workload, "hardware.devices_per_host=2", **in_a_pod)()
    assert (code, "joined 2" in output) == (0, True), output
    assert "ConfigException" in start(workload, JAX_LOCAL_DEVICE_IDS="", **in_a_pod)()[1]


class Metadata(StandIn):
    def __init__(self):
        super().__init__()
        self.failures = []

    def answer(self, request):
        if self.failures:
            return Response(self.failures.pop(0), b"Unable to generate access token.")
        return Response(200, {"access_token": "t"} if request.path.endswith("token") else b"p.svc.id.goog")


@pytest.fixture
def google():
    """`refused` holds the methods of Cloud Storage that answer with `error`."""

    def authorize(storage, request, call):
        assert request.headers["Authorization"] == "Bearer t"
        if (call.parameters["bucket"], call.method) in storage.refused:
            raise storage.error

    with Storage("results", "data") as storage, Metadata() as storage.metadata:
        storage.authorize, storage.refused, storage.error = authorize, [], ServiceError(403, "Denied.")
        storage.env = {"GCE_METADATA_HOST": storage.metadata.address, "MESHMARK_ENDPOINT_STORAGE": storage.url}
        yield storage


@pytest.mark.parametrize(
    ("workload", "refused", "role"),
    [
        *((WRITES, ("results", f"objects.{verb}"), "objectUser") for verb in ("insert", "get", "list", "delete")),
        (WRITES | {"parser": "maxtext"}, ("results", "buckets.get"), "legacyBucketReader"),
        ({"kind": "llm", "data": "gs://data/it's $(here)/*.txt"}, ("data", "objects.get"), "objectViewer"),
    ],
)
def test_a_refused_call_ends_the_host_with_the_grant_that_it_lacks(start, google, workload, refused, role):
    google.refused = [refused]

    code, output = start(workload, *ON_GKE, **google.env)()

    grant = f"gs://{refused[0]} --member 'serviceAccount:p.svc.id.goog[default/hosts]' --role roles/storage.{role}`"
    assert (code, grant in output, "started" in output) == (1, True, False), output


def test_a_program_is_not_refused_for_what_it_does_not_need_nor_for_an_outage(start, google):
    google.refused, google.metadata.failures = [("results", "buckets.get")], [503]
    assert start(WRITES, *ON_GKE, **google.env)()[0] == 0
    assert (len(google.called("insert")), google.buckets["results"]) == (1, {})

    google.refused = [("results", "objects.insert")]
    assert start({"kind": "command", "command": "true"}, *ON_GKE, **google.env)()[0] == 0
    assert start(WRITES, *ON_GKE, GOOGLE_APPLICATION_CREDENTIALS="/key.json", **google.env)()[0] == 0
    google.error = ServiceError(503)
    assert start(WRITES, *ON_GKE, **google.env)()[0] == 0


@pytest.mark.parametrize(
    ("setting", "needs"),
    [
        ("steps=20", []),
        ("checkpoint_every=5", ["write"]),
        ("keep_checkpoints=true", ["write"]),
        ("checkpoint_dir=gs://data/saved", ["write"]),
        ("compilation_cache=gs://data/compiled", ["read"]),
    ],
)
def test_the_trainer_must_be_able_to_write_only_if_it_is_asked_for_checkpoints(setting, needs):
    spec = load_spec("gke-a3-7b", [*ON_GKE, f"workload.{setting}"], site="")
    gang = make_gang(spec, run_id="r", attempt=0, image="image", expires_at=time.time() + 3600)

    words = " ".join(before_program.access_lines(spec, gang)).split()

    assert [word for word in words if word in ("read", "write")] == needs


def test_a_host_with_no_token_or_too_narrow_a_scope_is_told_so(start, google):
    google.metadata.failures = [403]
    assert "roles/iam.workloadIdentityUser for default/hosts" in start(WRITES, *ON_GKE, **google.env)()[1]

    google.refused, google.error = (
        [("results", "objects.insert")],
        ServiceError(403, "Provided scope(s) are not authorized"),
    )
    assert "nodes with scope cloud-platform" in start(WRITES, *ON_GKE, **google.env)()[1]
