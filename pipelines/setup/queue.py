"""The Kueue queue that the spec names."""

from components.core.clients.kubernetes.objects import Object
from components.spec.kubernetes import KubernetesSection
from components.targets.kubernetes.kueue import GROUP
from components.targets.kubernetes.placement import ACCELERATOR_RESOURCES
from pipelines.setup.layout import Layout
from pipelines.setup.names import NAME, OWNER, delete_owned, owned
from pipelines.setup.shell import SetupStep, sh, unless, when, with_stdin

_THEIRS = "CLUSTER_QUEUE"
# Patches, so that whatever else the queue has been given stays. Kubernetes writes 1000 as 1k.
_RAISE_QUOTA = r"""raise_quota() {
  local queue=$1 resource=$2 least=$3 group=/spec/resourceGroups/0 index=0 quotas name quota
  local each='{range .spec.resourceGroups[0].flavors[0].resources[*]}{.name} {.nominalQuota}{"\n"}{end}'
  local entry='{"name": "'$resource'", "nominalQuota": "'$least'"}'
  local change='{"op": "add", "path": "'$group'/coveredResources/-", "value": "'$resource'"},
    {"op": "add", "path": "'$group'/flavors/0/resources/-", "value": '$entry'}'
  quotas=$(kubectl get "$queue" --output=jsonpath="$each")
  while read -r name quota; do
    if [ "$name" = "$resource" ]; then
      [[ $quota =~ ^[0-9]+k?$ ]] && [ "${quota/k/000}" -lt "$least" ] || return 0
      change='{"op": "replace", "path": "'$group'/flavors/0/resources/'$index'/nominalQuota", "value": "'$least'"}'
    fi
    index=$((index + 1))
  done <<<"$quotas"
  retry kubectl patch "$queue" --type=json --patch="[$change]"
}"""


def queue_step(layout: Layout, section: KubernetesSection, queue: str) -> SetupStep:
    objects, inside = _objects(layout, section, queue), f"--namespace={section.namespace}"
    theirs = sh(
        *("kubectl", "get", f"localqueues.{GROUP}", "--namespace=default", f"--field-selector=metadata.name={queue}"),
        "--selector=" + ",".join(f"{key}!={value}" for key, value in OWNER.items()),
        "--output=jsonpath={.items[*].spec.clusterQueue}",
    )
    shared = with_stdin(f'{{ sed "s/{_THEIRS}/$theirs/" | apply; }}', [_local_queue(section, queue, _THEIRS)])
    up = [
        f"if ! exists {sh('kubectl', 'get', f'localqueues.{GROUP}', queue, inside)}; then",
        f"theirs=$({theirs})",
        f'if [ -n "$theirs" ]; then\n{shared}\nelse\n{with_stdin("apply", objects)}\nfi',
        "fi",
    ]
    if accelerator := ACCELERATOR_RESOURCES.get(layout.spec.machines.platform):
        own = f"clusterqueues.{GROUP}/{_name(section, queue)}"
        up += [_RAISE_QUOTA, when(sh("kubectl", "get", own), sh("raise_quota", own, accelerator, _chips(layout)))]
    if section.priority:
        priority = {**_kueue("WorkloadPriorityClass", section.priority, {}), "value": 0}
        del priority["spec"]
        there = sh("kubectl", "get", f"workloadpriorityclasses.{GROUP}", section.priority)
        up.append(unless(there, with_stdin("apply", [priority])))
    down = [
        delete_owned(
            f"{each['kind'].lower()}s.{GROUP}",
            f"--field-selector=metadata.name={each['metadata']['name']}",
            inside if each["kind"] == "LocalQueue" else None,
        )
        for each in reversed(objects)
    ]
    about = (
        f"The queue {queue}, unless it exists. It shares the quota of your queue of that name in namespace default. "
        "If you have none, it gets quota of its own for the largest gang that has been set up."
    )
    return SetupStep(about, up, down)


def _objects(layout: Layout, section: KubernetesSection, queue: str) -> list[Object]:
    name = _name(section, queue)
    # Only the accelerators are scarce, but Kueue admits nothing that asks for a resource with no quota.
    quotas = {"cpu": "100k", "memory": "1Pi"}
    if accelerator := ACCELERATOR_RESOURCES.get(layout.spec.machines.platform):
        quotas[accelerator] = _chips(layout)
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
    return [*objects, _kueue("ClusterQueue", name, cluster_queue), _local_queue(section, queue, name)]


def _local_queue(section: KubernetesSection, queue: str, cluster_queue: str) -> Object:
    local_queue = _kueue("LocalQueue", queue, {"clusterQueue": cluster_queue})
    local_queue["metadata"]["namespace"] = section.namespace
    return local_queue


def _chips(layout: Layout) -> str:
    return str(layout.spec.machines.chips_per_host * layout.spec.machines.total_hosts)


def _name(section: KubernetesSection, queue: str) -> str:
    return f"{NAME}.{section.namespace}.{queue}"


def _kueue(kind: str, name: str, spec: Object) -> Object:
    return owned({"apiVersion": f"{GROUP}/v1beta2", "kind": kind, "metadata": {"name": name}, "spec": spec})
