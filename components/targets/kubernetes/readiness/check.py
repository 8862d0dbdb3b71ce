"""Every check, side by side, so that the user learns of all problems at once."""

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from components.connect.gke import cluster_id, describe_cluster
from components.core.clients.kubernetes.api import THREADS
from components.core.errors import MeshmarkError, ServiceError
from components.core.readiness import Finding, Level
from components.targets.kubernetes.readiness import access, fabric, queue
from components.targets.kubernetes.readiness.capacity import check_capacity
from components.targets.kubernetes.readiness.pools import Gke
from components.targets.kubernetes.readiness.request import GangRequest, not_allowed

Check = Callable[[GangRequest], list[Finding]]

# The first with native sidecars and podReplacementPolicy on by default.
_OLDEST_MINOR = 29

_CHECKS: dict[str, Check] = {
    "permissions": access.check_permissions,
    "namespace": access.check_namespace,
    "service account": access.check_service_account,
    "priority class": access.check_priority_class,
    "volumes": access.check_volumes,
    "secrets": access.check_secrets,
    "transport": fabric.check_transport,
    "installers": fabric.check_installers,
    "networks": fabric.check_networks,
    "priority": queue.check_priority,
    "workload": access.check_workload,
    "quota": access.check_quotas,
    "queue": queue.check_queue,
}


def check_cluster(request: GangRequest) -> list[Finding]:
    gke, findings = None, []
    try:
        if request.section.cluster:
            cluster = cluster_id(request.spec, request.section)
            gke = Gke(cluster, describe_cluster(cluster))
            findings.append(gke.finding())
            if findings[0].level in (Level.NOT_YET, Level.NEVER):
                return findings
        findings.append(_version(request))
    except MeshmarkError as error:
        # The control plane of a zonal cluster is away while it is upgraded.
        level = Level.NOT_YET if gke and gke.status == "RECONCILING" else Level.NEVER
        return [*findings, Finding(level, "cluster", str(error))]
    checks = {"nodes": partial(check_capacity, gke=gke), **_CHECKS}
    with ThreadPoolExecutor(THREADS) as threads:
        results = threads.map(partial(_run, request), checks, checks.values())
        return findings + [finding for result in results for finding in result]


def _run(request: GangRequest, subject: str, check: Check) -> list[Finding]:
    try:
        return check(request)
    except ServiceError as error:
        if error.status == 403:
            return [not_allowed(subject, error)]
        return [Finding(Level.NOT_YET if error.transient else Level.NEVER, subject, str(error))]
    except (ValueError, TypeError, LookupError, AttributeError):
        if not request.section.patch:
            raise
        # The API server's own account of a malformed pod is among the other findings.
        return [Finding(Level.WARNING, subject, "Not checked: the patched pod cannot be read.", "Check target.patch.")]


def _version(request: GangRequest) -> Finding:
    version = request.api.call("GET", "/version").get("gitVersion", "")
    minor = re.match(r"v1\.(\d+)", version)
    if minor and int(minor[1]) < _OLDEST_MINOR:
        message = f"The cluster runs Kubernetes {version}, and meshmark needs 1.{_OLDEST_MINOR} or later."
        return Finding(Level.NEVER, "cluster", message, "gcloud container clusters upgrade CLUSTER --master")
    return Finding(Level.OK, "cluster", f"Kubernetes {version} answers.")
