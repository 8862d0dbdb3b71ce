"""Whether this account may run the gang in this namespace, and whether what its pods refer to exists."""

import shlex
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

from components.connect.gke import cluster_id
from components.core.clients.kubernetes import objects
from components.core.clients.kubernetes.api import THREADS
from components.core.clients.kubernetes.objects import Object, amount, dig
from components.core.errors import MeshmarkError, ServiceError
from components.core.readiness import Finding, Level
from components.targets.kubernetes.lifecycle import secret_objects
from components.targets.kubernetes.permissions import Rule, lease_rule, rules
from components.targets.kubernetes.pod import FUSE_DRIVER
from components.targets.kubernetes.readiness.request import GangRequest, read_namespace
from components.targets.kubernetes.readiness.scheduling import amounts

_ACCESS_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_SELF_REVIEWS = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
_DRY_RUN_TIMEOUT_S = 3.0
# A quota on one of these turns away every pod that lacks it.
_MUST_BE_SET = {
    "cpu": "target.cpu",
    "memory": "target.memory",
    "limits.cpu": "'target.patch.spec.containers=[{name: host, resources: {limits: {cpu: CORES}}}]'",
    "limits.memory": "target.memory",
}
_JOBSET_RELEASE = "https://github.com/kubernetes-sigs/jobset/releases/download/v0.12.0/manifests.yaml"


def check_permissions(request: GangRequest) -> list[Finding]:
    needed = [rule for rule in rules(request.spec, request.section) if rule.required]
    lease = lease_rule(request.resource)
    asked = [(rule, verb) for rule in (*needed, lease) for verb in rule.verbs]
    with ThreadPoolExecutor(THREADS) as threads:
        answers = list(threads.map(lambda each: _is_allowed(request, *each), asked))
    if not (denied := [each for each, allowed in zip(asked, answers, strict=True) if not allowed]):
        return [Finding(Level.OK, "permissions", f"This account may run gangs in namespace {request.namespace}.")]
    try:
        review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
        user = dig(request.api.call("POST", _SELF_REVIEWS, review), "status", "userInfo", "username")
    except ServiceError:
        user = "USER"
    lacking = dict.fromkeys(rule for rule, _ in denied)
    what = ", ".join(f"{verb} {rule.resource}" for rule, verb in denied)
    fix = " && ".join(_grant(rule, request.namespace, user) for rule in lacking)
    message = f"{user} may not {what} in namespace {request.namespace}"
    if list(lacking) == [lease]:
        message += ", so a gang that loses its supervisors runs on until limits.total."
        return [Finding(Level.WARNING, "permissions", message, f"Run `meshmark setup` again, or: {fix}")]
    return [Finding(Level.NEVER, "permissions", f"{message}.", fix)]


def _is_allowed(request: GangRequest, rule: Rule, verb: str) -> bool:
    resource, _, subresource = rule.resource.partition("/")
    attributes = {"namespace": request.namespace, "group": rule.group, "resource": resource, "subresource": subresource}
    review = request.api.call("POST", _ACCESS_REVIEWS, {"spec": {"resourceAttributes": {**attributes, "verb": verb}}})
    return bool(review["status"]["allowed"])


def _grant(rule: Rule, namespace: str, user: str) -> str:
    role = f"meshmark-{rule.resource.replace('/', '-')}{'' if rule.required else '-lease'}"
    resource = f"{rule.resource}.{rule.group}".rstrip(".")
    return (
        f"kubectl create role {role} -n {namespace} --verb {','.join(rule.verbs)} --resource {resource} && "
        f"kubectl create rolebinding {role} -n {namespace} --role {role} --user {shlex.quote(user)}"
    )


def check_namespace(request: GangRequest) -> list[Finding]:
    name, namespace = request.namespace, read_namespace(request)
    if namespace is None or dig(namespace, "status", "phase") == "Terminating":
        state = "does not exist" if namespace is None else "is being deleted"
        return [Finding(Level.NEVER, "namespace", f"Namespace {name} {state}.", f"kubectl create namespace {name}")]
    return []


def check_workload(request: GangRequest) -> list[Finding]:
    """Has the API server, with its webhooks, judge the real object without storing it."""
    kind, api_version = request.workload["kind"], request.resource.api_version
    if request.api.get(f"/apis/{api_version}") is None:
        install = f"kubectl apply --server-side -f {_JOBSET_RELEASE}"
        fix = install if request.resource == objects.JOBSETS else f"Install the controller for {kind}."
        return [Finding(Level.NEVER, kind, f"{kind} ({api_version}) is not installed in the cluster.", fix)]

    def warnings() -> list[str]:
        path, query = request.resource.path(request.namespace), {"dryRun": "All", "fieldValidation": "Strict"}
        with request.api.open("POST", path, request.workload, query) as response:
            return response.headers.getlist("Warning")

    try:
        said = request.api.caller.call(warnings, timeout_s=_DRY_RUN_TIMEOUT_S)
    except ServiceError as error:
        told_elsewhere = "cannot create resource" in error.words or "exceeded quota" in error.words
        if error.status in (404, 409) or told_elsewhere:
            return []
        if error.transient:
            message = f"The cluster cannot accept a {kind} now: {error.words or error}"
            return [Finding(Level.NOT_YET, kind, message, "kubectl get pods --all-namespaces | grep -E 'jobset|kueue'")]
        fix = "Check target.patch; `meshmark plan` shows the object."
        return [Finding(Level.NEVER, kind, f"The cluster would refuse the {kind}: {error.words}.", fix)]
    return [Finding(Level.OK, kind, f"The API server accepts the {kind}."), *_pod_security(request, said)]


def _pod_security(request: GangRequest, warnings: list[str]) -> list[Finding]:
    label = "pod-security.kubernetes.io/enforce"
    if not (violations := [each.partition('"')[2].replace("\\", "") for each in warnings if "PodSecurity" in each]):
        return []
    level = dig(read_namespace(request), "metadata", "labels", label)
    if f'"{level}:' not in violations[0]:
        return []
    fix = (
        f"Meet it with target.patch, or run: kubectl label --overwrite namespace {request.namespace} {label}=privileged"
    )
    return [Finding(Level.NEVER, "namespace", f"The pods {violations[0][:-1]}.", fix)]


def check_service_account(request: GangRequest) -> list[Finding]:
    name, namespace = request.pod.get("serviceAccountName"), request.namespace
    if not name or request.api.get(objects.SERVICE_ACCOUNTS.path(namespace, name)):
        return []
    message = f"There is no service account {name} in namespace {namespace}."
    return [Finding(Level.NEVER, "service account", message, f"kubectl create serviceaccount {name} -n {namespace}")]


def check_priority_class(request: GangRequest) -> list[Finding]:
    name = request.section.priority_class
    if not name or request.api.get(objects.PRIORITY_CLASSES.path(name=name)):
        return []
    fix = "Set target.priority_class to one from: kubectl get priorityclasses"
    return [Finding(Level.NEVER, "priority", f"There is no PriorityClass {name}.", fix)]


def check_volumes(request: GangRequest) -> list[Finding]:
    findings, namespace, volumes = [], request.namespace, request.section.volumes
    for name in filter(None, (volume.claim for volume in volumes)):
        if claim := request.api.get(objects.CLAIMS.path(namespace, name)):
            findings += _unshared(request, claim)
        else:
            message = f"There is no PersistentVolumeClaim {name} in namespace {namespace}."
            findings.append(Finding(Level.NEVER, "volumes", message, f"kubectl get pvc -n {namespace}"))
    if any(volume.bucket for volume in volumes) and not request.api.get(objects.CSI_DRIVERS.path(name=FUSE_DRIVER)):
        cluster = cluster_id(request.spec, request.section) if request.section.cluster else None
        where = f"{cluster.name} {cluster.flags}" if cluster else "CLUSTER --location LOCATION"
        fix = f"gcloud container clusters update {where} --update-addons GcsFuseCsiDriver=ENABLED"
        findings.append(Finding(Level.NEVER, "volumes", "The cluster has no Cloud Storage FUSE driver.", fix))
    return findings


def _unshared(request: GangRequest, claim: Object) -> list[Finding]:
    """Otherwise the first host gets the volume, and holds its accelerators while the others wait for it."""
    modes = dig(claim, "status", "accessModes") or claim["spec"]["accessModes"]
    if request.gang.hosts == 1 or any(mode.endswith("Many") for mode in modes):
        return []
    # Hosts may share a node, and some drivers do not hold a volume to one.
    level, holder = (Level.NEVER, "pod") if modes == ["ReadWriteOncePod"] else (Level.WARNING, "node")
    message = f"PersistentVolumeClaim {claim['metadata']['name']} is {modes[0]}, so it is for one {holder} at a time."
    return [
        Finding(
            level, "volumes", message, "Name a ReadWriteMany or ReadOnlyMany claim, or a bucket, in target.volumes."
        )
    ]


def check_secrets(request: GangRequest) -> list[Finding]:
    try:
        secret_objects(request.spec, request.section, request.gang)
    except MeshmarkError as error:
        return [Finding(Level.NEVER, "secrets", str(error), "Correct the reference under `secrets`.")]
    return []


def check_quotas(request: GangRequest) -> list[Finding]:
    quotas = request.api.items(objects.QUOTAS.path(request.namespace))
    unscoped = [quota for quota in quotas if not quota["spec"].keys() & {"scopes", "scopeSelector"}]
    return [finding for quota in unscoped for finding in _quota_findings(request, quota)]


def _quota_findings(request: GangRequest, quota: Object) -> list[Finding]:
    name, used = quota["metadata"]["name"], amounts(dig(quota, "status", "used"))
    # These are created at launch. Only pods can wait in Kueue for their share.
    at_launch = {f"{request.resource.plural}.{request.resource.group}": Fraction(1), "services": Fraction(1)}
    totals = request.totals | _limits(request) | at_launch | {"pods": Fraction(request.gang.hosts)}
    edit = f"kubectl edit resourcequota {name} -n {request.namespace}"
    findings = []
    for key, hard in amounts(quota["spec"].get("hard")).items():
        resource = key.removeprefix("requests.").removeprefix("count/")
        wanted = totals.get(resource)
        if not wanted and resource in _MUST_BE_SET:
            message = f"ResourceQuota {name} refuses pods that set no {key}, unless a LimitRange adds a default."
            findings.append(Finding(Level.WARNING, "quota", message, f"Set {_MUST_BE_SET[resource]}"))
        elif wanted and wanted > hard - used.get(key, 0):
            may_queue = request.section.queue and resource not in at_launch
            level = Level.NEVER if wanted > hard else Level.WARNING if may_queue else Level.NOT_YET
            message = (
                f"The gang needs {amount(resource, wanted)}. ResourceQuota {name} allows {amount(resource, hard)}, "
                f"with {amount(resource, used.get(key, 0))} in use."
            )
            findings.append(Finding(level, "quota", message, edit))
    return findings


def _limits(request: GangRequest) -> dict[str, Fraction]:
    """The whole gang's, under a quota's names."""
    limits = [amounts(dig(container, "resources", "limits")) for container in request.pod["containers"]]
    of_a_host = {name: sum(each.get(name, 0) for each in limits) for name in ("cpu", "memory")}
    return {f"limits.{name}": Fraction(each * request.gang.hosts) for name, each in of_a_host.items()}
