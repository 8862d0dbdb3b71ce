"""Whether the cluster has what GPUDirect needs."""

from components.targets.base import Finding, Level
from components.targets.kubernetes.gpudirect import fabric_in_use, networks
from components.targets.kubernetes.objects import DAEMON_SETS, NETWORKS, condition, dig
from components.targets.kubernetes.readiness.request import Request

_MANIFESTS = "https://raw.githubusercontent.com/GoogleCloudPlatform/container-engine-accelerators/master"


def check_installers(request: Request) -> list[Finding]:
    if not (fabric := fabric_in_use(request.spec, request.section)):
        return []
    present = request.by_name(DAEMON_SETS, "kube-system")
    findings = []
    for name, manifest in fabric.installers.items():
        status = dig(present.get(name), "status") or {}
        ready, wanted = status.get("numberReady", 0), status.get("desiredNumberScheduled", 0)
        if name not in present:
            fix = f"kubectl apply -f {_MANIFESTS}/{manifest}"
            findings.append(Finding(Level.NEVER, fabric.name, f"There is no DaemonSet {name} in kube-system.", fix))
        elif ready < wanted:
            # In a large cluster some node is always on its way up, and the gang may not need that one.
            level = Level.NOT_YET if ready < min(wanted, request.gang.hosts) else Level.WARNING
            fix = f"kubectl rollout status daemonset {name} -n kube-system"
            findings.append(Finding(level, fabric.name, f"{name} is ready on {ready} of {wanted} nodes.", fix))
    return findings or [Finding(Level.OK, fabric.name, f"Installed: {', '.join(fabric.installers)}.")]


def check_networks(request: Request) -> list[Finding]:
    if not (fabric := fabric_in_use(request.spec, request.section)):
        return []
    present = request.by_name(NETWORKS)
    wanted = networks(fabric, request.section)
    if missing := [name for name in wanted if name not in present]:
        message = f"The cluster has no Network {', '.join(missing)}. It has: {', '.join(present) or 'none'}."
        fix = "Set target.gpudirect.networks=[NAME,...], or target.gpudirect.enabled=false for plain TCP."
        return [Finding(Level.NEVER, fabric.name, message, fix)]
    if unready := [name for name in wanted if condition(present[name], "Ready", "False")]:
        fix = f"kubectl describe networks.networking.gke.io {unready[0]}"
        return [Finding(Level.NOT_YET, fabric.name, f"Network {', '.join(unready)} is not ready.", fix)]
    return []
