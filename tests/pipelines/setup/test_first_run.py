"""From an empty project through `setup --apply` to a run and a schedule, with only the roles that setup grants."""

import json
import re
import shlex
from pathlib import Path

import pytest

from components.spec.cloud_calls import Identity
from components.spec.load import load_spec, presets
from pipelines.setup.calls import calls
from pipelines.setup.layout import Choices, choose_layout
from tests.standins.iam import PROJECT_WIDE, ROLES

CLOUD_PRESETS = [name for name in presets() if not load_spec(name, site="").target.is_local]
BATCH = "target.log_delay=1ms target.log_reads_per_minute=60"
# What the user must say, and what keeps a test from waiting.
WORDS = {name: BATCH for name in CLOUD_PRESETS if name.startswith("batch")}
WORDS["maxtext-v5e-256"] = "image.base=example.com/maxtext"
SMALL_MAXTEXT = "maxtext-v5e-256 hardware.accelerator=v5litepod-8 image.base=example.com/maxtext"
OWN_VMS = "target.service_account=vms@demo.iam.gserviceaccount.com secrets.HUB=gsm:hub"


@pytest.fixture(autouse=True)
def _checkout():
    """As much of AXLearn's or MaxText's as a build reads."""
    Path("Dockerfile").write_text("FROM ubuntu:24.04 AS tpu\nARG EXTRAS=\nCOPY . .\n")


def set_up(project, words):
    project.gcloud.things |= {("service-accounts", "", "vms"): {}, ("secrets", "", "hub"): {}}
    assert project.json("setup", *shlex.split(words), "cloud.project=demo", "--apply")["applied"]


def run(project, words):
    """The result if there is one, and all that the user is told."""
    submitted = project.json("run", *shlex.split(words), "--engine=vertex", "--detach")
    said = project.run_pipeline()
    shown = project.meshmark("show", submitted["run_id"], "--json")
    result = json.loads(shown.output)
    return result, "\n".join([said, result.get("reason", ""), *result.get("notes", ())])


def assert_passes(project, words):
    result, said = run(project, words)
    assert project.iam.missing_grants == []
    assert result["outcome"] == "passed", said
    return result


def as_told(project, script):
    """A person with the roles that the script lists for people, and no others."""
    text = " ".join(script.replace("\n# ", " ").split())
    for role, on in re.findall(r"roles/(\S+) on (\S+?)[;.](?: |$)", text.partition("People get no roles")[2]):
        kinds = {"gs://": "buckets/", "": "service-accounts/"}
        start = next(each for each in kinds if on.startswith(each))
        resource = PROJECT_WIDE if on == "demo" else kinds[start] + on.removeprefix(start).partition("@")[0]
        project.iam.bindings.add(("user:ana@example.com", role, resource))
    return project.acting_as("user:ana@example.com")


@pytest.mark.parametrize("preset", CLOUD_PRESETS)
def test_a_preset_goes_from_an_empty_project_to_a_run_and_a_scheduled_run(project, preset):
    words = f"{preset} {WORDS.get(preset, '')}"
    set_up(project, words)

    with as_told(project, project.json("setup", *shlex.split(words))["script"]):
        first = assert_passes(project, words)
        frozen = ["--frozen"] if preset.startswith(("axlearn", "maxtext")) else []  # They build the user's checkout.
        project.json("schedule", "create", *shlex.split(words), "--engine=vertex", "--cron=0 3 * * *", *frozen)
        project.vertex.fire(*project.vertex.schedules)
        said = project.run_pipeline()
        history = project.json("history")

    assert project.iam.missing_grants == []
    assert [row["outcome"] for row in history] == ["passed", "passed"], said
    assert not [note for note in first["notes"] if "ot checked" in note]
    if preset in ("gke-a3-7b", "axlearn-a3-7b"):
        recorded = {"transport": "tcpx", "gpudirect_plugin": "v3.1.12", "gpudirect_sidecar": "v2.0.15"}
        assert recorded.items() <= first["environment"].items()


# No step gets to hear of these refusals: Vertex's own, before any step runs, and those of logs that are never written.
BEFORE_ANY_STEP = {
    ("meshmark", role) for role in ("aiplatform.user", "storage.legacyBucketReader", "storage.objectUser")
}
NODE_LOGS = {("meshmark-nodes", "container.defaultNodeServiceAccount")}
ON_BATCH = f"{SMALL_MAXTEXT} target.kind=batch hardware.accelerator=t4-1 {BATCH} {OWN_VMS}"


@pytest.mark.parametrize(
    ("words", "untried", "count", "unseen"),
    [
        (f"{SMALL_MAXTEXT} secrets.HUB=gsm:hub", "", 13, BEFORE_ANY_STEP | NODE_LOGS),
        (f"{SMALL_MAXTEXT} hardware.slices=2", "nodes.* storage", 2, set()),
        (ON_BATCH, "vms|batch|viewer", 10, {("vms", "logging.logWriter")}),
    ],
    ids=["gke", "slices", "batch"],
)
def test_without_any_one_grant_a_call_is_refused_and_the_user_hears_the_role(project, words, untried, count, unseen):
    """`untried` matches the grants that no earlier case has taken away."""
    set_up(project, words)
    granted = set(project.iam.bindings)
    chosen = sorted(grant for grant in granted if re.search(untried, " ".join(grant)))
    unneeded, unnamed = set(), set()
    for member, role, resource in chosen:
        project.iam.bindings = granted - {(member, role, resource)}
        project.iam.denied.clear()
        project.registry.manifests.clear()  # So that each run builds.
        _, said = run(project, words)
        grant = (member.partition(":")[2].partition("@")[0], role)
        if not any(each.startswith(member) and f"roles/{role}" in each for each in project.iam.missing_grants):
            unneeded.add(grant)
        if f"roles/{role}" not in said:
            unnamed.add(grant)

    assert (unneeded, unnamed, len(chosen)) == (set(), unseen, count)


def test_hosts_that_move_to_their_nodes_network_are_told_the_grant_that_the_nodes_lack(project):
    set_up(project, SMALL_MAXTEXT)

    result, _ = run(project, f"{SMALL_MAXTEXT} target.host_network=true")

    command = re.search(r"`(gcloud .*)`", result["reason"])[1]
    assert shlex.split(command)[4:] == [
        "gs://demo-meshmark",
        *("--member", "serviceAccount:meshmark-nodes@demo.iam.gserviceaccount.com"),
        *("--role", "roles/storage.objectUser"),
    ]
    assert not [name for name in project.storage.buckets["demo-meshmark"] if "/output/" in name]


def test_a_second_accelerator_gets_a_pool_and_quota_in_the_same_cluster_and_the_first_still_runs(project):
    tpus = f"{SMALL_MAXTEXT} target.queue=multislice-queue"
    more_gpus = "gke-a3-7b hardware.hosts=3 hardware.accelerator=a3-megagpu-8g"
    for words in ("gke-a3-7b", tpus, more_gpus, "gke-a3-7b"):
        set_up(project, words)

    for words in (tpus, more_gpus, "gke-a3-7b"):
        assert_passes(project, words)
    assert list(project.gcloud.clusters) == [("us-central1-b", "meshmark")]


@pytest.mark.parametrize("words", [f"batch-t4 {OWN_VMS}", "gke-a3-7b", "gke-cpu-hello image.builder=local"])
def test_each_rows_role_has_its_permissions(words):
    spec, *overrides = shlex.split(f"{words} cloud.project=demo")
    rows = calls(choose_layout(spec, overrides, Choices()))

    assert [row for row in rows if not set(row.permissions) <= set(ROLES[row.role].split())] == []
    assert {row.identity for row in rows} == set(Identity) - ({Identity.BUILDER} if "local" in words else set())
