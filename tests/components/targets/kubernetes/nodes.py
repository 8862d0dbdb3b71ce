"""Nodes as GKE labels and taints them, pods that hold part of one, and Kueue's queues for them."""

GKE = "cloud.google.com/"
GPU = "nvidia.com/gpu"
TPU = "google.com/tpu"


def gpu_node(name, *, gpus=8, labels=None, **options):
    labels = {f"{GKE}gke-accelerator": "nvidia-tesla-a100", **(labels or {})}
    return _node(name, GPU, gpus, labels, **options)


def tpu_node(name, *, topology="2x2x2", **options):
    labels = {f"{GKE}gke-tpu-accelerator": "tpu-v4-podslice", f"{GKE}gke-tpu-topology": topology}
    return _node(name, TPU, 4, labels, **options)


def holder(node, resources, name=None):
    container = {"name": "main", "image": "example.com/i:1", "resources": {"limits": resources}}
    spec = {"nodeName": node, "containers": [container], "tolerations": [{"operator": "Exists"}]}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name or f"holder-{node}"}, "spec": spec}


def queues(*, gpus=16, namespaces=None, flavor=None, **spec):
    def item(kind, name, body):
        return {"apiVersion": "kueue.x-k8s.io/v1beta2", "kind": kind, "metadata": {"name": name}, "spec": body}

    group = {"coveredResources": [GPU], "flavors": [{"name": "f", "resources": [{"name": GPU, "nominalQuota": gpus}]}]}
    return (
        item("ResourceFlavor", "f", {"nodeLabels": {f"{GKE}gke-accelerator": "nvidia-tesla-a100"}, **(flavor or {})}),
        item("ClusterQueue", "all", {"namespaceSelector": namespaces or {}, "resourceGroups": [group], **spec}),
        item("LocalQueue", "gpus", {"clusterQueue": "all"}),
    )


def _node(name, resource, count, labels, *, pool="pool", taint=None, ready=True, unschedulable=False):
    offered = {"cpu": "96", "memory": "600Gi", "pods": "110", **({resource: str(count)} if count else {})}
    taints = [{"key": key, "value": "true", "effect": "NoSchedule"} for key in (resource, taint) if key]
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, f"{GKE}gke-nodepool": pool, **labels}},
        "spec": {"taints": taints, "unschedulable": unschedulable},
        "status": {
            "capacity": offered,
            "allocatable": offered,
            "conditions": [{"type": "Ready", "status": str(ready)}],
        },
    }
