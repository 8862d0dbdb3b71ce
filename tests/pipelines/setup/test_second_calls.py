"""Setup in a folder, a project or a cluster that already holds something."""

import copy
import shlex
from pathlib import Path

import pytest
import yaml

from components.spec.hardware.table import GPU_MACHINES, TPU_FAMILIES
from components.spec.hardware.zones import zones_of
from components.spec.load import load_spec
from pipelines.setup.script import setup_script
from pipelines.setup.site_file import as_words
from tests.pipelines.setup.scripts import build_nothing, layout_of
from tests.standins.kubectl import ClusterObjects

SITE = Path("meshmark.yaml")
MAXTEXT = "maxtext-v5e-256 image.base=example.com/maxtext"
PROD = "gke-a3-7b cloud.project=demo target.cluster=prod"
KUEUE = "https://github.com/kubernetes-sigs/kueue/releases/download/v0.19.2/manifests.yaml"


@pytest.fixture
def setup(project, capfd):
    """Gives all that the command and its script said."""
    build_nothing(project)

    def run(words, code=0):
        capfd.readouterr()
        done = project.meshmark("setup", *shlex.split(words))
        said = done.errors + capfd.readouterr().err
        assert done.code == code, said
        return said

    return run


@pytest.fixture
def prod(project):
    """A regional cluster of the user's own."""
    project.iam.apis.add("container")
    flags = {"workload-pool": "demo.svc.id.goog", "enable-multi-networking": ""}
    project.gcloud.things["clusters", "us-central1", "prod"] = flags
    project.gcloud.clusters["us-central1", "prod"] = cluster = ClusterObjects()
    return cluster


def site():
    return dict(word.split("=", 1) for word in as_words(yaml.safe_load(SITE.read_text())))


def pool_zones(project):
    return sorted(flags["node-locations"] for flags in project.gcloud.named("node-pools").values())


def quotas(project):
    (cluster,) = project.gcloud.clusters.values()
    (queue,) = cluster.listed("clusterqueues")
    return queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"]


def test_every_chip_has_a_zone():
    chips = [each.chip.name for each in (*GPU_MACHINES, *TPU_FAMILIES)]
    assert [chip for chip in chips if not zones_of(chip)] == []


@pytest.mark.parametrize(
    ("words", "zone"),
    [
        ("gke-cpu-hello cloud.region=europe-west4", "europe-west4-b"),
        ("maxtext-v5e-256", "us-central1-a"),
        ("maxtext-v5e-256 cloud.region=us-west1", "us-west1-c"),
        ("maxtext-v5e-256 target.cluster=prod target.location=us-central1-f", "us-central1-a"),
        ("ray-tpu-v4", "us-central2-b"),
        ("gke-a3-7b", "us-central1-b"),
        ("gke-a3-7b hardware.accelerator=a3-megagpu-8g", "us-central1-a"),
        ("gke-a3-7b hardware.accelerator=a3-edgegpu-8g", "asia-northeast3-c"),
        ("gke-a3-7b cloud.region=us-east5", "us-east5-a"),
        ("gke-a3-7b target.location=us-central1-c", "us-central1-c"),
        ("gke-a3-7b target.location=me-west1-c", "me-west1-c"),
    ],
)
def test_the_nodes_go_to_a_zone_that_has_the_hardware(words, zone):
    assert layout_of(f"{words} cloud.project=demo").zone == zone


def test_the_pipeline_stays_out_of_a_region_that_lacks_vertex():
    layout = layout_of("ray-tpu-v4 cloud.project=demo")

    assert (layout.cluster.location, layout.spec.cloud.region) == ("us-central2-b", "us-central1")


@pytest.mark.parametrize(("capacity", "is_compact"), [("on-demand", True), ("spot", False)])
def test_machines_with_gpudirect_are_placed_close_together_where_that_is_allowed(capacity, is_compact):
    script = setup_script(layout_of(f"gke-a3-7b cloud.project=demo hardware.capacity={capacity}"))

    assert ("--placement-type=COMPACT" in script) == is_compact


@pytest.mark.parametrize("words", [MAXTEXT, "gke-a3-7b"])
def test_a_zone_that_lacks_the_hardware_stops_the_script_before_it_makes_anything(project, setup, words):
    said = setup(f"{words} cloud.project=demo --zone=us-east5-b --apply", code=4)

    assert "us-east5-b does not offer" in said
    assert (project.gcloud.things, SITE.exists()) == ({}, False)


def test_printing_writes_the_site_file_keeps_its_other_keys_and_says_what_it_did(project, setup):
    SITE.write_text(mine := "# Mine.\nenv: {A: '1.10', B: 0755}\ntarget: {kind: job, patch: {spec: {priority: 5}}}\n")

    said = setup("gke-cpu-hello cloud.project=demo --zone=europe-west4-a")

    assert ("Wrote meshmark.yaml" in said, "Nothing was created" in said, project.gcloud.things) == (True, False, {})
    assert Path("meshmark.yaml.bak").read_text() == mine
    spec = load_spec("gke-cpu-hello")
    assert (spec.env, spec.target.patch) == ({"A": "1.10", "B": "0755"}, {"spec": {"priority": 5}})
    assert (spec.cloud.region, spec.target.location) == ("europe-west4", "europe-west4-a")
    written = site()
    setup("gke-cpu-hello --apply")
    assert list(project.gcloud.clusters) == [("europe-west4-a", "meshmark")]
    assert project.meshmark("site", "cloud.projet=x").code == 2
    assert site().keys() - written.keys() == {"engine.steps_image"}
    assert written.items() <= site().items()


@pytest.mark.parametrize(
    ("mistake", "corrected"),
    [
        ("gke-cpu-hello cloud.project=dmeo", "gke-cpu-hello cloud.project=demo"),
        ("gke-cpu-hello cloud.project=demo", "gke-cpu-hello cloud.project=demo --zone=us-central1-a"),
        ("gke-cpu-hello cloud.project=demo", "gke-cpu-hello cloud.project=demo --zone=europe-west4-a"),
        ("gke-cpu-hello cloud.project=demo", "gke-cpu-hello cloud.project=demo cloud.region=europe-west4"),
        ("gke-cpu-hello cloud.project=demo", "gke-cpu-hello cloud.project=demo target.location=us-east5-a"),
        ("gke-cpu-hello cloud.project=demo", f"{MAXTEXT} cloud.project=demo"),
        ("gke-cpu-hello cloud.project=demo", "ray-tpu-v4 cloud.project=demo --zone=us-central2-b"),
        ("gke-a3-7b cloud.project=demo", PROD),
        ("gke-a3-7b cloud.project=demo target.cluster=prdo", PROD),
        ("gke-a3-7b cloud.project=demo --engine=local", "gke-a3-7b cloud.project=demo --engine=local target.context=c"),
        (PROD, "gke-a3-7b cloud.project=demo target.cluster=null"),
        ("batch-t4 cloud.project=demo engine.endpoint=http://kfp", "batch-t4 cloud.project=demo engine.endpoint=null"),
    ],
)
def test_a_corrected_call_ends_as_if_the_first_had_never_been_made(setup, mistake, corrected):
    setup(corrected)
    alone = site()
    SITE.unlink()

    setup(mistake)
    setup(corrected)

    assert site() == alone


def test_a_mistyped_cluster_is_not_made_and_the_site_file_stays_as_it_was(project, setup, prod):
    setup(f"{PROD} --apply")
    before = (copy.deepcopy(project.gcloud.things), SITE.read_text())

    said = setup("gke-a3-7b target.cluster=prdo --apply", code=4)

    assert "Cannot find the cluster prdo" in said
    assert (project.gcloud.things, SITE.read_text()) == before


def test_another_zone_of_the_region_adds_a_pool_and_no_cluster(project, setup):
    setup("gke-cpu-hello cloud.project=demo --apply")
    setup("gke-a100-hello --zone=us-central1-c --apply")
    SITE.unlink()  # As on a colleague's machine.
    said = setup(f"{MAXTEXT} cloud.project=demo --apply", code=4)
    setup(f"{MAXTEXT} cloud.project=demo target.location=us-central1-b --apply")

    assert "Add target.location=us-central1-b" in said
    assert list(project.gcloud.clusters) == [("us-central1-b", "meshmark")]
    assert pool_zones(project) == ["us-central1-a", "us-central1-b", "us-central1-c"]


def test_another_region_gets_a_cluster_with_networks_of_its_own(project, setup):
    setup("gke-a3-7b cloud.project=demo --apply")

    said = setup("gke-a3-7b --zone=us-east5-a --apply")

    assert "The one in us-central1-b stays" in said
    assert len(project.gcloud.named("networks")) == 10
    assert (site()["target.location"], site()["cloud.region"]) == ("us-east5-a", "us-central1")
    assert {name.split("-gpu")[0] for name in project.gcloud.named("networks")} == {
        "mm-meshmark-us-central1",
        "mm-meshmark-us-east5",
    }


def test_the_queues_quota_rises_and_never_falls_and_keeps_what_its_owner_changed(project, setup):
    setup("gke-a3-7b cloud.project=demo --apply")
    quotas(project)[0]["nominalQuota"] = "64"
    seen = []
    for words in (
        "axlearn-a3-7b",
        "gke-a3-7b hardware.hosts=125",
        "gke-a3-7b",
        f"{MAXTEXT} target.queue=multislice-queue",
    ):
        setup(f"{words} --apply")
        seen.append(" ".join(each["nominalQuota"] for each in quotas(project)))

    assert seen == ["64 1Pi 256", "64 1Pi 1000", "64 1Pi 1000", "64 1Pi 1000 256"]


def test_on_a_cluster_that_exists_the_hosts_get_their_own_namespace_and_account_and_share_its_quota(
    project, setup, prod
):
    prod.kubectl(["apply", f"--filename={KUEUE}"], "")
    metadata = {"name": "multislice-queue", "namespace": "default"}
    prod.put({"kind": "LocalQueue", "metadata": metadata, "spec": {"clusterQueue": "everyone"}})
    project.gcloud.things |= {("repositories", "us-central1", "images"): {}, ("service-accounts", "", "mine"): {}}
    theirs, things = copy.deepcopy(prod.objects), copy.deepcopy(project.gcloud.things)
    words = f"{PROD} cloud.repository=images cloud.service_account=mine@demo.iam.gserviceaccount.com"

    setup(f"{words} --apply")

    assert {member for member, *_ in project.iam.bindings if "[" in member} == {
        "serviceAccount:demo.svc.id.goog[meshmark/meshmark]"
    }
    assert prod.objects["localqueues", "meshmark", "multislice-queue"]["spec"] == {"clusterQueue": "everyone"}
    assert (prod.listed("clusterqueues"), len(prod.listed("localqueues", "default"))) == ([], 1)
    setup(f"{words} --teardown --all --apply")
    assert theirs.items() <= prod.objects.items()
    assert {key: flags for key, flags in project.gcloud.things.items() if key[0] != "buckets"} == things


@pytest.mark.parametrize(
    ("feature", "fix"),
    [("workload-pool", "--workload-pool demo.svc.id.goog"), ("enable-multi-networking", "plain TCP")],
)
def test_a_cluster_that_lacks_what_the_hosts_need_is_left_alone(project, setup, prod, feature, fix):
    del project.gcloud.things["clusters", "us-central1", "prod"][feature]

    assert fix in setup(f"{PROD} --apply", code=4)
    assert len(project.gcloud.things) == 1


def test_a_clusters_own_gpu_networks_are_not_overwritten(setup, prod):
    for kind in ("Network", "GKENetworkParamSet"):
        prod.put({"kind": kind, "metadata": {"name": "vpc1"}, "spec": {"vpcSubnet": "theirs"}})

    assert "target.gpudirect.networks" in setup(f"{PROD} --apply", code=4)
    assert prod.objects["gkenetworkparamsets", "", "vpc1"]["spec"] == {"vpcSubnet": "theirs"}
    setup(f"{PROD} 'target.gpudirect.networks=[mm1, mm2, mm3, mm4]' --apply")


def test_what_release_0_1_0_set_up_gains_the_missing_grant_and_nothing_else_changes(project, setup):
    release = Path(__file__).parents[2] / "fixtures" / "release-0.1.0"
    for call in yaml.safe_load((release / "setup-gke-a3-7b.yaml").read_text())["gcloud"]:
        project.gcloud(shlex.split(call))
    SITE.write_text(yaml.safe_load((release / "setup-gke-a3-7b.yaml").read_text())["site"])
    things, granted, before = copy.deepcopy(project.gcloud.things), set(project.iam.bindings), site()

    setup("gke-a3-7b --apply")

    assert (project.gcloud.things, site()) == (things, before)
    hosts = "serviceAccount:demo.svc.id.goog[meshmark/default]"
    assert project.iam.bindings ^ granted == {(hosts, "storage.legacyBucketReader", "buckets/demo-meshmark")}
    setup("gke-a3-7b --teardown --all --apply")
    assert [kind for kind, *_ in project.gcloud.things] == ["service-accounts", "service-accounts", "buckets"]


def test_a_tear_down_spares_other_specs_and_even_with_all_an_account_that_setup_found(project, setup):
    project.gcloud(["iam", "service-accounts", "create", "meshmark", "--display-name=meshmark", "--project=demo"])
    setup("gke-cpu-hello cloud.project=demo name=other --apply")
    others = set(project.gcloud.things)
    setup("gke-cpu-hello --apply")
    granted, objects = set(project.iam.bindings), [set(each.objects) for each in project.gcloud.clusters.values()]
    assert [kind for kind, *_ in project.gcloud.things.keys() - others] == ["node-pools"]

    setup("gke-cpu-hello --teardown --apply")
    assert (set(project.gcloud.things), project.iam.bindings) == (others, granted)
    assert [set(each.objects) for each in project.gcloud.clusters.values()] == objects

    setup("gke-cpu-hello --teardown --all --apply")
    assert [name for *_, name in project.gcloud.things] == ["meshmark", "demo-meshmark"]


def test_a_cluster_in_a_zone_that_never_had_the_tpu_can_be_torn_down(project, setup):
    setup("gke-cpu-hello cloud.project=demo --apply")
    project.meshmark("site", "engine.steps_image=null")  # As after a script that stopped half-way.

    setup("ray-tpu-v4 --teardown --all --apply")

    assert project.gcloud.named("clusters") == {}


def test_batch_and_gke_share_a_site_and_neither_takes_the_others_account(project, setup):
    SITE.write_text("env: {MINE: kept}\n")
    setup("gke-cpu-hello cloud.project=demo --apply")
    setup("batch-t4 env.MINE=null --apply")

    accounts = [load_spec(name).target.service_account for name in ("gke-cpu-hello", "ray-tpu-v4", "batch-t4")]
    assert (accounts, site()["env.MINE"]) == (["meshmark", "meshmark", None], "kept")
    assert load_spec("batch-t4", ["target.kind=batch"]).target.service_account is None
    assert load_spec("hello", ["target.kind=job"]).target.service_account == "meshmark"
