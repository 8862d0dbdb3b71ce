"""A stand-in for JobSet's controller, which has no package that installs here. It only creates the children."""

import copy

from tests.cluster.objects import create, get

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
