"""A gang's lease: a deadline, enforced by the cluster, that its supervisors keep moving.

A gang is created with the deadline of the whole run, which the first renewal shortens. So an account that may not
renew it loses the lease, and never the gang.
"""

import math
import time

from components.core.clients.kubernetes.api import Api
from components.core.clients.kubernetes.objects import JOBS, JOBSETS, Resource, dig, seconds
from components.spec.model import Spec
from components.targets.kubernetes.labels import gang_selector
from components.targets.kubernetes.manifests import deadline_s


def leased_kind(workload: Resource) -> Resource:
    """A JobSet has no deadline, and its templates cannot be changed. Its Jobs can."""
    return JOBS if workload == JOBSETS else workload


def renew_lease(api: Api, spec: Spec, workload: Resource, namespace: str, name: str) -> bool:
    """Says whether all that has a deadline was there."""
    kind = leased_kind(workload)
    items = list(api.items(kind.path(namespace), labelSelector=gang_selector(name)))
    for item in items:
        # The deadline counts from the latest admission, so one that is still queued gets a whole lease then.
        started_at = seconds(dig(item, "status", "startTime"))
        age_s = max(0.0, time.time() - started_at) if started_at else 0.0
        deadline = min(deadline_s(spec), math.ceil(age_s + spec.limits.unsupervised))
        api.patch(kind.path(namespace, item["metadata"]["name"]), {"spec": {"activeDeadlineSeconds": deadline}})
    return len(items) >= (spec.machines.slices if workload == JOBSETS else 1)
