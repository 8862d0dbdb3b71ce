"""The scripts, run by bash against stand-ins that keep state, with every gcloud command held to gcloud's own parser."""

import json
import os
import shlex
import subprocess
from contextlib import chdir
from pathlib import Path

import jsonschema
import pytest
import yaml

from components.core.errors import BadInputError
from components.spec.load import load_spec
from pipelines.engines.registry import open_engine
from pipelines.engines.submission import validate
from pipelines.setup.remarks import left_to_the_user
from pipelines.setup.script import setup_script, teardown_script
from pipelines.setup.site_file import site_with
from tests.pipelines.setup.scripts import layout_of, run_script
from tests.standins.buckets import S3_KEY, installed
from tests.standins.project import Project

HERE = Path(__file__).parent
ON_S3 = "results=s3://results image.registry=registry.example/team"
SCENARIOS = {
    "cpu": "gke-cpu-hello target.cpu=20 alerts.webhook=gsm:slack",
    "shared-gpus": "gke-a100-hello target.node_selector.team=ml target.service_account=trainer",
    "tcpx": "gke-a3-7b target.priority=high hardware.capacity=reservation hardware.reservation=mine",
    "rdma": "gke-a3-7b hardware.accelerator=a4-highgpu-8g hardware.capacity=flex-start target.queued_provisioning=true",
    "slices": "maxtext-v5e-256 hardware.slices=2 hardware.capacity=spot image.base=example.com/maxtext",
    "tpu7x": "gke-a3-7b hardware.accelerator=tpu7x-16 hardware.hosts=null",
    "ray": "ray-tpu-v4",
    "ray-by-address": "ray-tpu-v4 target.address=https://ray.example target.token=gsm:ray",
    "batch": "batch-t4",
    "kfp-on-gke": "gke-cpu-hello engine.endpoint=http://localhost:8080 target.cluster=meshmark",
}


@pytest.fixture(scope="module")
def rehearsals(tmp_path_factory):
    """Each scenario set up twice in an empty project, and then torn down twice."""
    found = {}
    for name, words in SCENARIOS.items():
        folder = tmp_path_factory.mktemp(name)
        with chdir(folder), pytest.MonkeyPatch.context() as patch, Project(folder, patch) as project:
            project.gcloud.things |= {("secrets", "", name): {} for name in ("slack", "ray")}
            project.current_context.add_namespace("kubeflow")
            project.current_context.kubectl(["create", "serviceaccount", "pipeline-runner", "--namespace=kubeflow"], "")
            if name == "kfp-on-gke":
                project.gcloud.things["clusters", "us-east5", "kfp"] = {"workload-pool": "demo.svc.id.goog"}
            before, layout = set(project.gcloud.things), layout_of(f"{words} cloud.project=demo")
            up = setup_script(layout)
            down = teardown_script(layout_of(f"{words} cloud.project=demo", teardown=True, everything=True))
            first, made = run_script(project, up), _new(project, before)
            applied = [each for cluster in project.gcloud.clusters.values() for each in cluster.objects.values()]
            again, after, granted = run_script(project, up), _new(project, before), set(project.iam.bindings)
            undone = run_script(project, down) + run_script(project, down)
            found[name] = {
                "first": first,
                "again": again,
                "undone": undone,
                "applied": applied,
                "granted": granted,
                "made": made,
                "after": after,
                "left": _new(project, before),
                "site": site_with([*layout.site_words, "engine.steps_image=example.com/image"]),
            }
    return found


def _new(project, before):
    """The flags that made each thing, by KIND.NAME."""
    return {
        f"{kind}.{name}": [
            f"--{flag}={each}".rstrip("=") for flag, values in flags.items() for each in values.split(" ")
        ]
        for (kind, place, name), flags in project.gcloud.things.items()
        if (kind, place, name) not in before
    }


def pools(rehearsal):
    return [flags for name, flags in rehearsal["made"].items() if name.startswith("node-pools.")]


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_second_run_makes_nothing_and_the_tear_down_leaves_only_the_results(rehearsals, name):
    rehearsal = rehearsals[name]
    shared = {"networks.default", "firewall-rules.default-allow-internal"} if name == "batch" else set()

    assert rehearsal["after"] == rehearsal["made"]
    assert not [call for call in rehearsal["again"] if {"create", "--server-side", "upgrade"} & set(call)]
    assert rehearsal["left"].keys() == {"buckets.demo-meshmark"} | shared


@pytest.mark.parametrize("name", SCENARIOS)
def test_with_the_site_file_nothing_is_missing_and_local_presets_still_load(rehearsals, name):
    spec, *overrides = shlex.split(SCENARIOS[name])
    loaded = load_spec(spec, overrides, site=rehearsals[name]["site"])

    assert validate(loaded, open_engine("kfp" if "kfp" in name else "vertex", loaded), dry_run=True) == []
    assert load_spec("hello", site=rehearsals[name]["site"]).target.kind == "local"


def test_gclouds_own_parser_takes_every_command(rehearsals, tmp_path):
    python = installed("google-cloud-sdk", "python")
    isolated = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    if subprocess.run([*isolated, "true"], check=False).returncode:
        pytest.skip("gcloud is run only in a network namespace of its own, and this user may not make one.")
    calls = {tuple(call) for each in rehearsals.values() for call in each["first"] + each["undone"]}
    commands = sorted(call[1:] for call in calls if call[0] == "gcloud")
    pool = ("container", "node-pools", "create", "pool", "--cluster=c")
    wrong = [(*pool, "--enable-gvnik"), (*pool, "--location-policy=SOME"), (*pool, "--accelerator=kind=t4"), pool[:3]]
    quiet = {
        "CLOUDSDK_CONFIG": str(tmp_path),
        "CLOUDSDK_CORE_CHECK_GCE_METADATA": "false",
        "CLOUDSDK_COMPONENT_MANAGER_DISABLE_UPDATE_CHECK": "true",
        "CLOUDSDK_CORE_DISABLE_USAGE_REPORTING": "true",
        "NO_GCE_CHECK": "true",
    }
    root = python.with_name("gcloud").resolve().parents[1]

    done = subprocess.run(
        [*isolated, python, "-I", HERE / "gcloud_parser.py", root],
        input=json.dumps(commands + wrong),
        env={"PATH": os.environ["PATH"], **quiet},
        capture_output=True,
        text=True,
        timeout=550,
    )

    assert done.returncode == 0, done.stderr
    objections = dict(zip(commands + wrong, json.loads(done.stdout), strict=True))
    print(f"gcloud parsed {len(commands)} commands.")
    assert {words: objections[words] for words in commands if objections[words]} == {}
    assert all(objections[words] for words in wrong)


def test_pools_have_the_specs_hardware_and_scale_from_zero(rehearsals):
    wanted = {
        "cpu": "--machine-type=n2-standard-32 --total-max-nodes=2",
        "shared-gpus": "--spot --total-max-nodes=1 --node-labels=team=ml --enable-gvnic "
        "--accelerator=type=nvidia-tesla-a100,count=8,gpu-driver-version=latest",
        "tcpx": "--machine-type=a3-highgpu-8g --reservation=mine --total-max-nodes=2",
        "rdma": "--flex-start --enable-queued-provisioning --reservation-affinity=none",
        "slices": "--machine-type=ct5lp-hightpu-4t --tpu-topology=16x16 --min-nodes=0 --max-nodes=64 --spot",
        "tpu7x": "--placement-policy=mm-meshmark-2x2x2",
    }
    for name, flags in wanted.items():
        assert len(pools(rehearsals[name])) == (2 if name == "slices" else 1)
        assert {"--num-nodes=0", "--enable-autoscaling", *flags.split()} <= set(pools(rehearsals[name])[0])
    assert pools(rehearsals["batch"]) == []


@pytest.mark.parametrize(("name", "interfaces", "first"), [("tcpx", 4, "vpc1"), ("rdma", 9, "gvnic-1")])
def test_each_gpudirect_interface_has_a_subnet_of_its_own_and_a_network_object(rehearsals, name, interfaces, first):
    rehearsal = rehearsals[name]
    subnets = [flag.rpartition("=")[2] for flag in pools(rehearsal)[0] if "additional-node-network" in flag]
    objects = [each for each in rehearsal["applied"] if each["kind"] == "GKENetworkParamSet"]
    ranges = [flag for flags in rehearsal["made"].values() for flag in flags if flag.startswith("--range=")]

    assert [each["spec"]["vpcSubnet"] for each in objects] == subnets
    assert (len(subnets), len(set(ranges)), objects[0]["metadata"]["name"]) == (interfaces, interfaces + 1, first)


def test_only_what_the_spec_needs_is_installed_and_granted(rehearsals):
    def mentions(name):
        text = " ".join(word for call in rehearsals[name]["first"] for word in call)
        words = ("jobset/releases", "kueue/releases", "kuberay/", "tpu-webhook", "batch.jobsEditor", "aiplatform.user")
        assert not any(f"roles/{role}" in text for role in ("owner", "editor", "storage.admin", "container.developer"))
        return [word for word in (*words, "secretAccessor", "workloadIdentityUser") if word in text]

    assert mentions("cpu") == ["aiplatform.user", "secretAccessor"]
    assert mentions("tcpx") == ["jobset/releases", "kueue/releases", "aiplatform.user"]
    assert mentions("ray") == ["kuberay/", "tpu-webhook", "aiplatform.user"]
    assert mentions("batch") == ["batch.jobsEditor", "aiplatform.user"]
    assert mentions("kfp-on-gke") == ["workloadIdentityUser"]
    runner = "serviceAccount:demo.svc.id.goog[kubeflow/pipeline-runner]"
    assert (runner, "iam.workloadIdentityUser", "service-accounts/meshmark") in rehearsals["kfp-on-gke"]["granted"]
    binding = next(each for each in rehearsals["cpu"]["applied"] if each["kind"] == "RoleBinding")
    assert [each["name"] for each in binding["subjects"]] == [
        "meshmark@demo.iam.gserviceaccount.com",
        "112233445566778899001",
    ]


def test_for_a_ray_cluster_that_exists_no_cluster_is_made_and_the_token_may_be_read(rehearsals):
    rehearsal = rehearsals["ray-by-address"]

    assert {name.partition(".")[0] for name in rehearsal["made"]} == {"buckets", "repositories", "service-accounts"}
    assert {call[0] for call in rehearsal["first"]} == {"gcloud", "meshmark"}
    assert ["gcloud", "secrets", "add-iam-policy-binding", "ray"] in [call[:4] for call in rehearsal["first"]]
    assert "target" not in yaml.safe_load(rehearsal["site"])


@pytest.mark.parametrize(
    ("words", "fixes"),
    [
        ("cloud.project=demo", []),
        ("cloud.project=demo alerts.webhook=k8s:a/b/c", ["gsm:NAME"]),
        ("cloud.project=demo target.address=http://10.0.0.2:8265", ["engine.network", "storage.objectUser"]),
        (
            "cloud.project=demo 'target.volumes=[{path: /a, bucket: data}]'",
            ["[meshmark/meshmark] roles/storage.objectUser"],
        ),
        ("cloud.project=demo engine.endpoint=http://kfp", ["the nodes act as. Give it roles/artifactregistry.reader"]),
        (f"{ON_S3} target.address=http://localhost:8265", ["that steps can reach"]),
        (f"{ON_S3} target.address=http://ray.ray.svc:8265 target.token=k8s:ray/ray/auth_token", []),
    ],
)
def test_what_the_script_cannot_do_is_said(words, fixes):
    warnings = left_to_the_user(layout_of(f"ray-tpu-v4 {words}"))

    assert all(fix in warning for fix, warning in zip(fixes, warnings, strict=True))


def test_the_queue_fits_kueues_own_definitions(rehearsals):
    files = list(Path(os.environ.get("MESHMARK_SCHEMAS", ""), "crds").glob("kueue.*.yaml"))
    if not files:
        pytest.skip("Set MESHMARK_SCHEMAS to a folder whose crds/ holds the CRDs of kubernetes-sigs/kueue on GitHub.")

    def closed(schema):
        if isinstance(schema, dict):
            return {key: closed(each) for key, each in schema.items()} | (
                {"additionalProperties": False} if "properties" in schema and "type" in schema else {}
            )
        return schema

    crds = [yaml.load(file.read_bytes(), yaml.CSafeLoader)["spec"] for file in files]
    schemas = {crd["names"]["kind"]: each["schema"] for crd in crds for each in crd["versions"] if each["storage"]}
    objects = [each for name in ("tcpx", "rdma") for each in rehearsals[name]["applied"] if each["kind"] in schemas]
    for each in objects:
        jsonschema.validate(each, closed(schemas[each["kind"]]["openAPIV3Schema"]), jsonschema.Draft4Validator)
    assert {each["kind"] for each in objects} == {
        "ResourceFlavor",
        "ClusterQueue",
        "LocalQueue",
        "WorkloadPriorityClass",
    }


def test_without_google_no_gcloud_is_called_and_the_key_is_in_no_argument(project):
    layout = layout_of(f"gke-cpu-hello {ON_S3} engine.namespace=ana", s3_endpoint="http://s3.example:8333/$(id) 'x'")
    script, cluster = setup_script(layout), project.current_context
    cluster.add_namespace("ana")
    cluster.kubectl(["create", "serviceaccount", "default-editor", "--namespace=ana"], "")

    calls = run_script(project, script, **S3_KEY)

    secret = S3_KEY["AWS_SECRET_ACCESS_KEY"]
    assert {call[0] for call in calls} == {"kubectl", "meshmark"}
    assert secret in cluster.stdin["meshmark-s3"]
    assert secret not in f"{script} {calls} {site_with(layout.site_words)}"
    assert ["meshmark", "site", *layout.site_words] in calls
    subjects = [each["subjects"] for each in cluster.objects.values() if "subjects" in each]
    assert subjects == [[{"kind": "ServiceAccount", "name": "default-editor", "namespace": "ana"}]] * 3


@pytest.mark.parametrize(
    ("words", "choices", "fix"),
    [
        ("hello cloud.project=demo", {}, "needs no setup"),
        ("gke-cpu-hello", {}, "Say where to set up"),
        (f"gke-cpu-hello {ON_S3}", {"s3_endpoint": "http://key:s3cret@s3.example"}, "^(?!.*s3cret).*holds a key"),
        (f"batch-t4 {ON_S3}", {}, "Add cloud.project"),
        ("gke-cpu-hello 'cloud.project=a; b'", {}, "cloud.project is"),
        ("gke-cpu-hello cloud.project=demo", {"zone": "us-central1"}, "Expected a zone"),
        ("gke-cpu-hello cloud.project=demo target.location=us-east1-c", {"zone": "us-west1-a"}, "cluster is in"),
        ("ray-tpu-v4 cloud.project=demo cloud.region=us-east5", {}, "No zone of us-east5.*--zone.*: us-central2-b,"),
        ("gke-a3-7b cloud.project=demo hardware.capacity=reservation", {}, "hardware.reservation=NAME"),
        ("gke-a3-7b cloud.project=demo hardware.accelerator=a3-ultragpu-8g", {}, "Set hardware.capacity to spot"),
    ],
)
def test_what_cannot_be_set_up_is_refused_with_the_fix(words, choices, fix):
    with pytest.raises(BadInputError, match=fix):
        setup_script(layout_of(words, **choices))
