"""A gang as an Indexed Job with its Service, or as a JobSet."""

import math

from components.core.clients.kubernetes.objects import JOBS, JOBSETS, Object, literal
from components.spec.kubernetes import CONTAINER, KubernetesSection
from components.spec.model import Spec
from components.targets.base import Gang
from components.targets.before_program import peer_lines
from components.targets.kubernetes import labels
from components.targets.kubernetes.entrypoint import entrypoint
from components.targets.kubernetes.placement import POOL_LABEL, needs_own_pool
from components.targets.kubernetes.pod import pod_template, variables

# Annotations on each pod.
HOST_INDEX = "batch.kubernetes.io/job-completion-index"
SLICE_INDEX = "jobset.sigs.k8s.io/job-index"

COORDINATOR_PORT = 1234
_REPLICATED_JOB = "slice"
# The cluster's deadline falls after the supervisor's, which can give a better reason.
_DEADLINE_MARGIN_S = 60


def job_manifests(spec: Spec, section: KubernetesSection, gang: Gang) -> list[Object]:
    first_host = f"{gang.name}-0.{gang.name}"
    launch = _launch(spec, section, gang, first_host=first_host, jobs=1)
    job = _job(spec, gang.hosts, pod_template(spec, section, gang, launch=launch))
    service = {
        "clusterIP": "None",
        "publishNotReadyAddresses": True,
        "selector": {labels.GANG: gang.name},
        "ports": [{"name": "coordinator", "port": COORDINATOR_PORT}],
    }
    return [
        workload(spec, section, gang, JOBS.api_version, "Job", job),
        {"apiVersion": "v1", "kind": "Service", "metadata": labels.metadata(section, gang), "spec": service},
    ]


def jobset_manifests(spec: Spec, section: KubernetesSection, gang: Gang) -> list[Object]:
    machines = spec.machines
    first_host = f"{gang.name}-{_REPLICATED_JOB}-0-0.{gang.name}"
    launch = _launch(spec, section, gang, first_host=first_host, jobs=machines.slices)
    job = {
        "metadata": {"labels": labels.labels(section, gang)},
        "spec": _job(spec, machines.hosts, pod_template(spec, section, gang, launch=launch)),
    }
    body = {
        "network": {"enableDNSHostnames": True, "publishNotReadyAddresses": True, "subdomain": gang.name},
        "failurePolicy": {"maxRestarts": 0},
        "replicatedJobs": [{"name": _REPLICATED_JOB, "replicas": machines.slices, "template": job}],
    }
    jobset = workload(spec, section, gang, JOBSETS.api_version, "JobSet", body)
    if needs_own_pool(spec):
        jobset["metadata"]["annotations"]["alpha.jobset.sigs.k8s.io/exclusive-topology"] = POOL_LABEL
    return [jobset]


def template_of(top: Object) -> Object:
    """The pod template in a Job or JobSet."""
    job = top if top["kind"] == "Job" else top["spec"]["replicatedJobs"][0]["template"]
    template: Object = job["spec"]["template"]
    return template


def deadline_s(spec: Spec) -> int:
    return math.ceil(spec.limits.total) + _DEADLINE_MARGIN_S


def workload(spec: Spec, section: KubernetesSection, gang: Gang, api_version: str, kind: str, body: Object) -> Object:
    """The object that owns all the others, and that Kueue admits."""
    metadata = labels.metadata(section, gang)
    lifetime: Object = {"ttlSecondsAfterFinished": math.ceil(section.ttl)}
    if section.queue:
        # Kueue would suspend it too, but where Kueue is not looking it must not jump the queue.
        lifetime["suspend"] = True
        metadata["labels"]["kueue.x-k8s.io/queue-name"] = section.queue
        # Unlike a Job's deadline, this one does not start again after an eviction.
        metadata["labels"]["kueue.x-k8s.io/max-exec-time-seconds"] = str(deadline_s(spec))
    if section.priority:
        metadata["labels"]["kueue.x-k8s.io/priority-class"] = section.priority
    if section.queued_provisioning:
        metadata["annotations"]["provreq.kueue.x-k8s.io/maxRunDurationSeconds"] = str(deadline_s(spec))
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": lifetime | body}


def _job(spec: Spec, hosts: int, template: Object) -> Object:
    # Any failure ends the Job. The rule adds a condition that names an evicted pod, and that outlives the pod.
    eviction = {"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
    return {
        "completionMode": "Indexed",
        "completions": hosts,
        "parallelism": hosts,
        "backoffLimit": 0,
        "podFailurePolicy": {"rules": [eviction]},
        "podReplacementPolicy": "Failed",
        "activeDeadlineSeconds": deadline_s(spec),
        "template": template,
    }


def _launch(spec: Spec, section: KubernetesSection, gang: Gang, *, first_host: str, jobs: int) -> Object:
    env = variables(
        {"JAX_COORDINATOR_ADDRESS": f"{first_host}:{COORDINATOR_PORT}", "JAX_NUM_PROCESSES": str(gang.hosts)}
    )
    rank = []
    if jobs == 1:
        env.append(_from_annotation("JAX_PROCESS_ID", HOST_INDEX))
    else:
        env += [_from_annotation("MESHMARK_SLICE", SLICE_INDEX), _from_annotation("MESHMARK_SLICE_HOST", HOST_INDEX)]
        rank = [f"export JAX_PROCESS_ID=$((MESHMARK_SLICE * {spec.machines.hosts} + MESHMARK_SLICE_HOST))"]
    if jobs > 1 and spec.machines.platform == "tpu":
        env += variables({"MEGASCALE_NUM_SLICES": str(jobs), "MEGASCALE_COORDINATOR_ADDRESS": first_host})
        env.append(_from_annotation("MEGASCALE_SLICE_ID", SLICE_INDEX))
    container = {
        "name": CONTAINER,
        "command": entrypoint(spec, section, gang, first=[*rank, *peer_lines(spec, gang)]),
        "args": [literal(word) for word in gang.argv],
        "env": env,
    }
    return {"spec": {"subdomain": gang.name, "containers": [container]}}


def _from_annotation(name: str, annotation: str) -> Object:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": f"metadata.annotations['{annotation}']"}}}
