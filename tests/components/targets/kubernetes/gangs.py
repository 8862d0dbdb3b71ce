"""Specs and gangs for the tests of the Kubernetes targets."""

import json
import time
import uuid

from components.spec.load import load_spec
from components.targets.base import Gang
from components.targets.registry import open_target

# One spec for each accelerator family, which between them use every kind of capacity and every pod option.
FAMILIES = {
    "cpu-job": {
        "hardware": {"hosts": 2},
        "target": {
            "kind": "job",
            "namespace": "team",
            "placement": "spread",
            "cpu": "2",
            "memory": "8Gi",
            "service_account": "trainer",
            "pull_secrets": "registry",
            "labels": {"team": "ml"},
            "volumes": [{"path": "/data", "claim": "data", "read_only": True}, {"path": "/out", "bucket": "gs://out"}],
            "patch": {"spec": {"containers": [{"name": "host", "workingDir": "/out"}]}},
        },
        "secrets": {"HF_TOKEN": "k8s:team/hub/token", "WANDB_API_KEY": "env:WANDB_API_KEY"},
    },
    "cpu-jobset": {"hardware": {"hosts": 2, "slices": 2}, "target": {"kind": "jobset"}},
    "t4": {"hardware": {"accelerator": "t4-1", "hosts": 2}, "target": {"kind": "job", "queue": "gpus"}},
    "l4": {"hardware": {"accelerator": "l4-2", "capacity": "flex-start"}, "target": {"kind": "job"}},
    "a100": {
        "hardware": {"accelerator": "a2-highgpu-8g", "hosts": 2, "devices_per_host": 2, "capacity": "spot"},
        "target": {"kind": "job", "placement": "pack"},
    },
    "h100-tcpx": {
        "hardware": {"accelerator": "gpu-a3-highgpu-8g-256"},
        "target": {"kind": "jobset", "queue": "multislice-queue", "priority_class": "medium"},
    },
    "h100-mega-tcpxo": {
        "hardware": {"accelerator": "a3-megagpu-8g", "hosts": 2, "capacity": "flex-start"},
        "target": {"kind": "jobset", "queue": "dws", "queued_provisioning": True, "priority": "nightly"},
    },
    "h200-rdma": {
        "hardware": {"accelerator": "h200-141gb-8", "hosts": 2, "capacity": "reservation", "reservation": "mine"},
        "target": {"kind": "jobset"},
    },
    "b200-rdma": {
        "hardware": {"accelerator": "b200-8", "hosts": 2, "capacity": "reservation"},
        "target": {"kind": "job", "gpudirect": {"networks": [f"a4-sub-{number}" for number in range(8)]}},
    },
    "v4": {"hardware": {"accelerator": "v4-2x2x4"}, "target": {"kind": "job"}},
    "v5e-multislice": {"hardware": {"accelerator": "v5litepod-256", "slices": 2}, "target": {"kind": "jobset"}},
    "v5p": {"hardware": {"accelerator": "v5p-256", "capacity": "spot"}, "target": {"kind": "jobset"}},
    "v6e-single-host": {"hardware": {"accelerator": "ct6e-standard-8t"}, "target": {"kind": "job"}},
    "tpu7x": {"hardware": {"accelerator": "tpu7x-16"}, "target": {"kind": "jobset"}},
}


def open_gang(document, *overrides, argv=("python3", "train.py"), env=None, image="example.com/i:1", **fields):
    """The target for a spec, and a gang on it with a name of its own."""
    spec = load_spec(json.dumps(document), overrides, site="")
    defaults = {"label": f"test-{uuid.uuid4().hex[:8]}", "attempt": 0, "expires_at": time.time() + 3600}
    gang = Gang(
        run_id="run-1",
        run_uri="gs://results/runs/run-1",
        hosts=spec.machines.total_hosts,
        argv=tuple(argv),
        env=env or {},
        image=image,
        **defaults | fields,
    )
    return open_target(spec), gang


def manifests(document, *overrides, **options):
    target, gang = open_gang(document, *overrides, **{"label": "bench", "expires_at": 2e9} | options)
    return target.manifests(gang)
