"""What is installed in the hosts' cluster: JobSet, KubeRay, Kueue and its queue, and GPUDirect."""

from collections.abc import Iterator

from components.spec.kubernetes import KubernetesSection
from components.targets.kubernetes.gpudirect import GpuFabric
from components.targets.kubernetes.kueue import GROUP
from pipelines.setup import networks
from pipelines.setup.layout import Layout
from pipelines.setup.names import delete_owned, owned
from pipelines.setup.queue import queue_step
from pipelines.setup.shell import SetupStep, sh, unless, with_stdin

_JOBSET = "--filename=https://github.com/kubernetes-sigs/jobset/releases/download/v0.12.0/manifests.yaml"
_KUEUE = "--filename=https://github.com/kubernetes-sigs/kueue/releases/download/v0.19.2/manifests.yaml"
_KUBERAY = "--kustomize=https://github.com/ray-project/kuberay/ray-operator/config/default?ref=v1.7.0"
_CERT_MANAGER = "--filename=https://github.com/cert-manager/cert-manager/releases/download/v1.19.1/cert-manager.yaml"
_TPU_WEBHOOK = "oci://us-docker.pkg.dev/ai-on-gke/kuberay-tpu-webhook-helm/kuberay-tpu-webhook"
_TPU_WEBHOOK_CHART = "--version=0.3.1"
_CONTROLLERS = {
    "jobset": ("JobSet", "jobsets.jobset.x-k8s.io", _JOBSET, "jobset-system"),
    "kuberay": ("KubeRay", "rayjobs.ray.io", _KUBERAY, None),
    "cert-manager": ("cert-manager", "certificates.cert-manager.io", _CERT_MANAGER, "cert-manager"),
}
_STAYS = "stays, since others may use it. It goes with the cluster."


def needs_tpu_webhook(layout: Layout) -> bool:
    return layout.section is not None and "kuberay-tpu-webhook" in layout.section.addons(layout.spec)


def namespace_step(namespace: str, account: str | None = None) -> SetupStep:
    up = [unless(sh("kubectl", "get", "namespace", namespace), sh("kubectl", "create", "namespace", namespace))]
    if account:
        identity = ("serviceaccount", account, f"--namespace={namespace}")
        up.append(unless(sh("kubectl", "get", *identity), sh("kubectl", "create", *identity)))
    return SetupStep(f"The namespace {namespace}.", up, kept=f"The namespace {namespace} {_STAYS}")


def addon_steps(layout: Layout, section: KubernetesSection) -> Iterator[SetupStep]:
    yield from (_controller(*_CONTROLLERS[name]) for name in section.addons(layout.spec) if name in _CONTROLLERS)
    if needs_tpu_webhook(layout):
        there = "kubectl get mutatingwebhookconfigurations --output=name | grep -i 'ray.*tpu' >/dev/null"
        install = sh("helm", "upgrade", "--install", "kuberay-tpu-webhook", _TPU_WEBHOOK, _TPU_WEBHOOK_CHART, "--wait")
        about = "KubeRay's TPU webhook, which tells the hosts of a slice about each other."
        yield SetupStep(about, [f"{there} ||\n  retry {install}"], kept=f"The TPU webhook {_STAYS}")
    if section.queue:  # After the others, since Kueue looks for their kinds when it starts.
        yield _controller("Kueue", f"workloads.{GROUP}", _KUEUE, "kueue-system")
        yield queue_step(layout, section, section.queue)
    if (fabric := networks.fabric_of(layout)) and layout.cluster:
        yield _gpudirect(layout, section, fabric)


def _controller(title: str, crd: str, source: str, namespace: str | None) -> SetupStep:
    install: str = sh("kubectl", "apply", "--server-side", source)
    if namespace:
        wait = ("--for=condition=Available", "deployments", "--all", f"--namespace={namespace}", "--timeout=10m")
        install = f"{{\n  {install}\n  {sh('kubectl', 'wait', *wait)}\n  }}"
    up = [unless(sh("kubectl", "get", "crd", crd), install)]
    return SetupStep(f"{title}, unless the cluster has it.", up, kept=f"{title} {_STAYS}")


def _gpudirect(layout: Layout, section: KubernetesSection, fabric: GpuFabric) -> SetupStep:
    up = [
        unless(
            sh("kubectl", "get", "daemonset", name, "--namespace=kube-system"),
            sh("kubectl", "apply", f"--filename={manifest}"),
        )
        for name, manifest in fabric.installers.items()
    ]
    for link in networks.links(layout):
        apply = f'{{ sed "s/{networks.PREFIX_TO_COME}/$network/g" | apply; }}'
        there = sh("kubectl", "get", "networks.networking.gke.io", link.name)
        up.append(unless(there, with_stdin(apply, [owned(each) for each in networks.network_objects(link)])))
        if not section.node_pool:  # A pool of the user's own is on the user's own networks.
            up.append(_leads_to_own_subnet(link))
    down = [delete_owned(f"{plural}.networking.gke.io") for plural in ("networks", "gkenetworkparamsets")]
    return SetupStep(f"GPUDirect-{fabric.name}: NCCL's plugin on each node, and its networks for pods.", up, down)


def _leads_to_own_subnet(link: networks.Link) -> str:
    subnet = sh(
        "kubectl", "get", "gkenetworkparamsets.networking.gke.io", link.name, "--output=jsonpath={.spec.vpcSubnet}"
    )
    problem = (
        f"The cluster's Network {link.name} leads to another subnet than the new nodes do. Name your own pool with "
        "target.node_pool, or give unused names in target.gpudirect.networks."
    )
    return f'[ "$({subnet})" = {networks.PREFIX}{link.subnet} ] ||\n  {sh("fail", problem)}'
