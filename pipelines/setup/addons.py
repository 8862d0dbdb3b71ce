"""What is installed in the hosts' cluster: JobSet, KubeRay, Kueue and its queue, and GPUDirect."""

from collections.abc import Iterator

from components.spec.kubernetes import KubernetesSection
from components.targets.kubernetes.kueue import GROUP
from components.targets.kubernetes.objects import Object
from components.targets.kubernetes.placement import ACCELERATOR_RESOURCES
from pipelines.setup import networks
from pipelines.setup.layout import NAME, Layout
from pipelines.setup.shell import Step, fed, sh, unless, when

OWNER = {"app.kubernetes.io/managed-by": "meshmark-setup"}

_JOBSET = "--filename=https://github.com/kubernetes-sigs/jobset/releases/download/v0.12.0/manifests.yaml"
_KUEUE = "--filename=https://github.com/kubernetes-sigs/kueue/releases/download/v0.19.2/manifests.yaml"
_KUBERAY = "--kustomize=https://github.com/ray-project/kuberay/ray-operator/config/default?ref=v1.7.0"
_CERT_MANAGER = "--filename=https://github.com/cert-manager/cert-manager/releases/download/v1.19.1/cert-manager.yaml"
_TPU_WEBHOOK = "oci://us-docker.pkg.dev/ai-on-gke/kuberay-tpu-webhook-helm/kuberay-tpu-webhook"
_ACCELERATORS = "https://raw.githubusercontent.com/GoogleCloudPlatform/container-engine-accelerators/master"
_STAYS = "stays, since others may use it. It goes with the cluster."


def needs_tpu_webhook(layout: Layout) -> bool:
    return bool(layout.section) and layout.spec.target.kind == "ray" and layout.spec.machines.platform == "tpu"


def namespace_step(namespace: str, account: str | None = None) -> Step:
    up = [unless(sh("kubectl", "get", "namespace", namespace), sh("kubectl", "create", "namespace", namespace))]
    if account:
        identity = ("serviceaccount", account, f"--namespace={namespace}")
        up.append(unless(sh("kubectl", "get", *identity), sh("kubectl", "create", *identity)))
    return Step(f"The namespace {namespace}.", up, kept=f"The namespace {namespace} {_STAYS}")


def addon_steps(layout: Layout, section: KubernetesSection) -> Iterator[Step]:
    kind = str(layout.spec.target.kind)
    if kind == "jobset":
        yield _controller("JobSet", "jobsets.jobset.x-k8s.io", _JOBSET, "jobset-system")
    if kind == "ray":
        yield _controller("KubeRay", "rayjobs.ray.io", _KUBERAY, None)
    if needs_tpu_webhook(layout):
        yield _controller("cert-manager", "certificates.cert-manager.io", _CERT_MANAGER, "cert-manager")
        there = "kubectl get mutatingwebhookconfigurations --output=name | grep -i 'ray.*tpu' >/dev/null"
        install = sh("helm", "upgrade", "--install", "kuberay-tpu-webhook", _TPU_WEBHOOK, "--wait")
        about = "KubeRay's TPU webhook, which tells the hosts of a slice about each other."
        yield Step(about, [f"{there} ||\n  retry {install}"], kept=f"The TPU webhook {_STAYS}")
    if section.queue:  # After the others, since Kueue looks for their kinds when it starts.
        yield _controller("Kueue", f"workloads.{GROUP}", _KUEUE, "kueue-system")
        yield _queue(layout, section, section.queue)
    if (fabric := networks.fabric_of(layout)) and layout.cluster:
        up = [
            unless(
                sh("kubectl", "get", "daemonset", name, "--namespace=kube-system"),
                sh("kubectl", "apply", f"--filename={_ACCELERATORS}/{manifest}"),
            )
            for name, manifest in fabric.installers.items()
        ]
        objects = [_owned(each) for each in networks.network_objects(layout)]
        up.append(
            unless(
                sh("kubectl", "get", "networks.networking.gke.io", objects[-1]["metadata"]["name"]),
                fed("apply", objects),
            )
        )
        down = [_delete_owned(f"{plural}.networking.gke.io") for plural in ("networks", "gkenetworkparamsets")]
        yield Step(f"GPUDirect-{fabric.name}: NCCL's plugin on each node, and its networks for pods.", up, down)


def _controller(title: str, crd: str, source: str, namespace: str | None) -> Step:
    install: str = sh("kubectl", "apply", "--server-side", source)
    if namespace:
        wait = ("--for=condition=Available", "deployments", "--all", f"--namespace={namespace}", "--timeout=10m")
        install = f"{{\n  {install}\n  {sh('kubectl', 'wait', *wait)}\n  }}"
    up = [unless(sh("kubectl", "get", "crd", crd), install)]
    return Step(f"{title}, unless the cluster has it.", up, kept=f"{title} {_STAYS}")


def queue_objects(layout: Layout, section: KubernetesSection, queue: str) -> list[Object]:
    machines, name = layout.spec.machines, _queue_name(section, queue)
    # Only the accelerators are scarce, but Kueue admits nothing that asks for a resource with no quota.
    quotas = {"cpu": "100k", "memory": "1Pi"}
    if accelerator := ACCELERATOR_RESOURCES.get(machines.platform):
        quotas[accelerator] = str(machines.chips_per_host * machines.total_hosts)
    flavor = {"name": name, "resources": [{"name": key, "nominalQuota": value} for key, value in quotas.items()]}
    cluster_queue: Object = {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": section.namespace}},
        "resourceGroups": [{"coveredResources": list(quotas), "flavors": [flavor]}],
    }
    objects = [_kueue("ResourceFlavor", name, {})]
    if section.queued_provisioning:
        config = {"provisioningClassName": "queued-provisioning.gke.io", "managedResources": list(quotas)[2:]}
        parameters = {"apiGroup": GROUP, "kind": "ProvisioningRequestConfig", "name": name}
        check = {"controllerName": f"{GROUP}/provisioning-request", "parameters": parameters}
        objects += [_kueue("ProvisioningRequestConfig", name, config), _kueue("AdmissionCheck", name, check)]
        cluster_queue["admissionChecksStrategy"] = {"admissionChecks": [{"name": name}]}
    local_queue = _kueue("LocalQueue", queue, {"clusterQueue": name})
    local_queue["metadata"]["namespace"] = section.namespace
    return [*objects, _kueue("ClusterQueue", name, cluster_queue), local_queue]


def _queue(layout: Layout, section: KubernetesSection, queue: str) -> Step:
    objects, inside = queue_objects(layout, section, queue), f"--namespace={section.namespace}"
    up = [unless(sh("kubectl", "get", f"localqueues.{GROUP}", queue, inside), fed("apply", objects))]
    if section.priority:
        priority = _owned({**_kueue("WorkloadPriorityClass", section.priority, {}), "value": 0})
        del priority["spec"]
        up.append(
            unless(sh("kubectl", "get", f"workloadpriorityclasses.{GROUP}", section.priority), fed("apply", [priority]))
        )
    down = [
        _delete_owned(
            f"{each['kind'].lower()}s.{GROUP}",
            f"--field-selector=metadata.name={each['metadata']['name']}",
            inside if each["kind"] == "LocalQueue" else None,
        )
        for each in reversed(objects)
    ]
    return Step(f"The queue {queue}, unless it exists, with quota for one gang at a time.", up, down)


def _queue_name(section: KubernetesSection, queue: str) -> str:
    return f"{NAME}.{section.namespace}.{queue}"


def _kueue(kind: str, name: str, spec: Object) -> Object:
    return _owned({"apiVersion": f"{GROUP}/v1beta2", "kind": kind, "metadata": {"name": name}, "spec": spec})


def _owned(item: Object) -> Object:
    return item | {"metadata": item["metadata"] | {"labels": OWNER}}


def _delete_owned(crd: str, *flags: str | None) -> str:
    selector = "--selector=" + ",".join(f"{key}={value}" for key, value in OWNER.items())
    return when(sh("kubectl", "get", "crd", crd), sh("kubectl", "delete", crd, selector, *flags))
