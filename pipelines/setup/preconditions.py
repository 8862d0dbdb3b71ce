"""What the script makes sure of before it makes anything."""

from collections.abc import Iterator

from components.connect.gke import ClusterId
from components.spec.hardware.zones import zones_of
from components.spec.kubernetes import KubernetesSection
from pipelines.setup import networks
from pipelines.setup.gke import describe, machine_type
from pipelines.setup.grants import grants, is_pod
from pipelines.setup.layout import Layout
from pipelines.setup.names import NAME
from pipelines.setup.shell import SetupStep, or_fail, sh, when


def checks(layout: Layout) -> Iterator[SetupStep]:
    if not ((cluster := layout.cluster) and layout.section):
        return
    yield _no_second_cluster(layout, cluster) if cluster.name == NAME else _named_cluster_exists(layout, cluster)
    yield from _cluster_features(layout, cluster)
    yield from _hardware_is_offered(layout, layout.section)


def _named_cluster_exists(layout: Layout, cluster: ClusterId) -> SetupStep:
    problem = (
        f"Cannot find the cluster {cluster.name} in {cluster.location}, and setup makes none but its own. Correct "
        f"target.cluster or target.location from `gcloud container clusters list --project {cluster.project}`, or "
        f"add target.cluster={NAME}."
    )
    return SetupStep("The cluster that you named must exist.", [or_fail(describe(layout, cluster), problem)])


def _no_second_cluster(layout: Layout, cluster: ClusterId) -> SetupStep:
    # Outside quotes, a parenthesis ends gcloud's pattern.
    wanted = f'--filter=name~^{NAME}$ AND location~"^{layout.region}(-.*)?$"'
    places = layout.gcloud("container clusters list", wanted, "--format=value(location)")
    problem = f'"The cluster {NAME} is in $found. Add target.location=$found, and its nodes can be in {layout.zone}."'
    up = [f"found=$({places})", f'[ -z "$found" ] || exists {describe(layout, cluster)} ||\n  fail {problem}']
    return SetupStep("One cluster serves the whole region.", up)


def _cluster_features(layout: Layout, cluster: ClusterId) -> Iterator[SetupStep]:
    needed = {}
    if any(is_pod(grant.member) for grant in grants(layout)):
        needed["workloadIdentityConfig.workloadPool"] = (
            f"The cluster {cluster.name} lacks Workload Identity, by which the hosts reach the bucket. Run: gcloud "
            f"container clusters update {cluster.name} {cluster.flags} --workload-pool {cluster.project}.svc.id.goog"
        )
    if networks.links(layout):
        needed["networkConfig.enableMultiNetworking"] = (
            f"The cluster {cluster.name} lacks multi-networking, which GPUDirect needs. Add target.cluster={NAME} for "
            "a cluster that has it, or target.gpudirect.enabled=false for plain TCP."
        )
    tests = [
        f'[ -n "$({describe(layout, cluster, f"--format=value({field})")})" ] ||\n  {sh("fail", problem)}'
        for field, problem in needed.items()
    ]
    if tests:
        about = "A cluster that exists must have what the hosts need, since setup does not change its settings."
        yield SetupStep(about, [when(describe(layout, cluster), "\n  ".join(tests))])


def _hardware_is_offered(layout: Layout, section: KubernetesSection) -> Iterator[SetupStep]:
    machines = layout.spec.machines
    # Compute Engine does not list every TPU machine, so for those the word of Google's manual is enough.
    if machines.platform == "tpu" and layout.zone in zones_of(machines.chip or ""):
        return
    wanted = {"machine": machine_type(layout, section), "accelerator": machines.platform == "gpu" and machines.label}
    up = [
        or_fail(
            layout.gcloud(f"compute {kind}-types describe", name, f"--zone={layout.zone}"),
            f"{layout.zone} does not offer {name}. Run setup with a --zone from: "
            f"gcloud compute {kind}-types list --filter=name={name}",
        )
        for kind, name in wanted.items()
        if name
    ]
    yield SetupStep(
        "Stop before anything costs money if the zone lacks the hardware. Quota for it is yours to request.", up
    )
