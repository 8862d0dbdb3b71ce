"""Nodes as GKE labels and taints them, and pods that hold part of one."""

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
