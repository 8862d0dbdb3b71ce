"""A stand-in for JobSet's controller, which has no package that installs here. A test calls each of its acts."""

import copy
from datetime import UTC, datetime

from components.core.clients.kubernetes.objects import condition
from tests.cluster.objects import create, get, patch
from tests.cluster.tools import kubectl

_PREFIX = "jobset.sigs.k8s.io/"


def create_children(namespace):
    for jobset in get("jobsets", namespace):
        name, network = jobset["metadata"]["name"], jobset["spec"]["network"]
        owner = {key: jobset[key] for key in ("apiVersion", "kind")}
        owner |= {"name": name, "uid": jobset["metadata"]["uid"], "controller": True, "blockOwnerDeletion": True}
        owned = {"namespace": namespace, "ownerReferences": [owner]}
        service = {
            "clusterIP": "None",
            "publishNotReadyAddresses": network["publishNotReadyAddresses"],
            "selector": {f"{_PREFIX}jobset-name": name},
        }
        create(
            {
                "apiVersion": "v1",
                "kind": "Service",
                "metadata": {"name": network["subdomain"], **owned},
                "spec": service,
            },
            *(
                _job(jobset, replicated, index, owned)
                for replicated in jobset["spec"]["replicatedJobs"]
                for index in range(replicated["replicas"])
            ),
        )


def fail_with_a_job(namespace):
    """Once a Job has failed, fails the JobSet and deletes the other Jobs. Returns whether one has."""
    active = {job["metadata"]["name"]: not condition(job, "Failed") for job in get("jobs", namespace)}
    if all(active.values()):
        return False
    (jobset,) = get("jobsets", namespace)
    failed = {"type": "Failed", "status": "True", "reason": "ReachedMaxRestarts", "message": "a job failed"}
    conditions = [{**failed, "lastTransitionTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"}]
    status = {"terminalState": "Failed", "conditions": conditions}
    patch("jobset", jobset["metadata"]["name"], namespace, {"status": status}, "--subresource=status")
    kubectl("delete", "jobs", *filter(active.get, active), "--cascade=foreground", "--namespace", namespace)
    return True


def _job(jobset, replicated, index, owned):
    name = jobset["metadata"]["name"]
    job = {"apiVersion": "batch/v1", "kind": "Job", **copy.deepcopy(replicated["template"])}
    job["metadata"] |= {"name": f"{name}-{replicated['name']}-{index}", **owned}
    job["spec"]["template"]["spec"]["subdomain"] = jobset["spec"]["network"]["subdomain"]
    marks = {"jobset-name": name, "replicatedjob-name": replicated["name"], "job-index": str(index)}
    for metadata in (job["metadata"], job["spec"]["template"]["metadata"]):
        for field in ("labels", "annotations"):
            metadata[field] = metadata.get(field, {}) | {_PREFIX + key: value for key, value in marks.items()}
    return job
