"""A GKE cluster as setup has left it: its description, its API server with RBAC, and what its controllers do.

A gang starts only if a node pool, the queue, the account and the image allow it. Then one host runs, with its
container's real command and its pod's identity, and every pod gets that host's log and exit code.
"""

import base64
import json
import os
import re
import time
import uuid
import zlib
from datetime import UTC, datetime

from components.targets.kubernetes.manifests import HOST_INDEX, SLICE_INDEX
from components.targets.ray.driver import CONFIG_VARIABLE, log_file, status_file
from tests.standins.discovery import GoogleStandIn, ServiceError
from tests.standins.gcloud import ACCOUNT_ID, pairs
from tests.standins.gke import ApiServer
from tests.standins.iam import OWNER
from tests.standins.server import Response

_PATH = re.compile(r"/(?:api|apis/([^/]+))/v\w+(?:/namespaces/([^/]+)(?=/))?(?:/([^/]+)(?:/([^/]+)(?:/(\w+)(.*))?)?)?")
_VERBS = {"POST": "create", "PATCH": "patch"}
_TPUS = {"ct4p": "tpu-v4-podslice", "ct5lp": "tpu-v5-lite-podslice"}
_LABEL = "cloud.google.com/gke-"


def _stamp(digits=0):
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%f}"[: 19 + digits] + "Z"


class GkeApi(GoogleStandIn):
    api = "container.v1"

    def __init__(self, gcloud, server):
        super().__init__()
        self._gcloud, self._api_server = gcloud, server

    def projects_locations_clusters_get(self, call):
        _, _, _, location, _, name = call.parameters["name"].split("/")
        if ("clusters", location, name) not in self._gcloud.things:
            raise ServiceError(404, "Not found.")
        server, wanted = self._api_server, ("node-pools", f"{location}/{name}")
        server.cluster = self._gcloud.clusters[location, name]
        server.pools = {key[2]: flags for key, flags in self._gcloud.things.items() if key[:2] == wanted}
        return {
            "name": name,
            "status": "RUNNING",
            "endpoint": server.address,
            "masterAuth": {"clusterCaCertificate": base64.b64encode(server.certificate).decode()},
            "nodePools": [_described(*pool) for pool in server.pools.items()],
        }


def _described(name, flags):
    gpus = pairs(flags.get("accelerator", ""))
    attached = [{"acceleratorType": gpus["type"], "acceleratorCount": gpus["count"]}] if gpus else []
    return {
        "name": name,
        "status": "RUNNING",
        "locations": [flags["node-locations"]],
        "config": {"machineType": flags["machine-type"], "spot": "spot" in flags, "accelerators": attached},
        "autoscaling": {"enabled": True, "maxNodeCount": int(flags.get("max-nodes") or flags["total-max-nodes"])},
        "placementPolicy": {"tpuTopology": flags.get("tpu-topology", "")},
    }


def _node_labels(flags):
    tpu = _TPUS.get(flags["machine-type"].partition("-")[0])
    return {
        "node.kubernetes.io/instance-type": flags["machine-type"],
        f"{_LABEL}accelerator": pairs(flags.get("accelerator", "")).get("type"),
        f"{_LABEL}tpu-accelerator": tpu,
        f"{_LABEL}tpu-topology": flags.get("tpu-topology", tpu and "2x2x1"),
        f"{_LABEL}spot": "true" if "spot" in flags else None,
    }


class GkeServer(ApiServer):
    """It serves the cluster that was described last."""

    def __init__(self, folder, project):
        super().__init__(folder)
        self._project = project
        self.cluster, self.pools = None, {}
        self._log, self._exit_code = [], 0
        self._ray_job, self._ray_files = {}, {}

    def answer(self, request):
        member = request.headers["Authorization"].removeprefix("Bearer ")
        if not self._project.iam.allows(member, "container.clusters.connect"):
            return Response(403, {"message": "Permission 'container.clusters.connect' denied."})
        if request.path == "/version":
            return Response(200, self.objects["/version"])
        if request.path == "/apis/kueue.x-k8s.io" and "kueue.x-k8s.io" in self.cluster.groups:
            return Response(200, {"versions": [{"version": "v1beta2"}]})
        group, namespace, kind, name, part, rest = (each or "" for each in _PATH.fullmatch(request.path).groups())
        query, body = dict(request.query), json.loads(request.body or "{}")
        if kind == "selfsubjectaccessreviews":
            asked = body["spec"]["resourceAttributes"]
            resource = f"{asked['resource']}/{asked['subresource']}".rstrip("/")
            allowed = self._allows(member, asked["verb"], asked["group"], resource, asked["namespace"], "")
            return Response(201, {"status": {"allowed": allowed}})
        if kind == "selfsubjectreviews":
            return Response(201, {"status": {"userInfo": {"username": member.partition(":")[2]}}})
        if group not in self.cluster.groups:
            return Response(404, {"message": "not found"})
        if not kind:
            return Response(200, {})
        whole = {"GET": "list", "DELETE": "deletecollection"}
        verb = _VERBS.get(request.method) or (request.method.lower() if name else whole[request.method])
        if not self._allows(member, verb, group, f"{kind}/{part}".rstrip("/"), namespace, name):
            self.violations.append(
                said := f"RBAC: {member} cannot {verb} {kind} {part} in {namespace or 'the cluster'}"
            )
            return Response(403, {"message": said})
        if part:
            return self._log_of_pod() if part == "log" else self._dashboard(rest, query)
        return self._resource(verb, (kind, namespace, name), query, body)

    def _allows(self, member, verb, group, resource, namespace, name):
        # A token without the scope userinfo.email, as a step's is, names its account by number.
        user = ACCOUNT_ID if member.startswith("serviceAccount:") else member.partition(":")[2]
        bindings = [*self.cluster.listed("clusterrolebindings"), *self.cluster.listed("rolebindings", namespace)]
        roles = (
            self.cluster.objects[f"{ref['kind'].lower()}s", each["metadata"].get("namespace", ""), ref["name"]]
            for each in bindings
            if (ref := each["roleRef"]) and user in [subject["name"] for subject in each["subjects"]]
        )
        return member == OWNER or any(
            (group in rule["apiGroups"] and resource in rule["resources"] and verb in rule["verbs"])
            and name in rule.get("resourceNames", [name])
            for role in roles
            for rule in role["rules"]
        )

    def _resource(self, verb, key, query, body):
        kind, namespace, name = key
        objects = self.cluster.objects
        if verb == "list":
            items = self.cluster.listed(kind, namespace or None, query.get("labelSelector", ""))
            return Response(200, {"metadata": {}, "items": items})
        if verb == "create":
            if (kind, namespace, body["metadata"]["name"]) in objects:
                return Response(409, {"message": "It exists."})
            if "dryRun" not in query:
                self._store(body)
                if kind in ("jobs", "jobsets", "rayjobs"):
                    self._start(body)
            return Response(201, body)
        if name and key not in objects:
            return Response(404, {"message": "not found"})
        found = objects.get(key, {})
        if verb == "delete":
            for other in [other for other in objects if other[1] == namespace and other[2].startswith(name)]:
                del objects[other]
        return Response(200, found)

    def _store(self, item):
        item["metadata"] |= {"uid": uuid.uuid4().hex, "creationTimestamp": _stamp()}
        self.cluster.put(item)

    def _start(self, top):
        name, namespace, spec = top["metadata"]["name"], top["metadata"]["namespace"], top["spec"]
        if top["kind"] == "RayJob":
            (group,) = spec["rayClusterSpec"]["workerGroupSpecs"]
            template, slices, hosts = group["template"], group["replicas"], group["numOfHosts"]
        else:
            job = spec["replicatedJobs"][0] if top["kind"] == "JobSet" else {"replicas": 1, "template": top}
            template, hosts = job["template"]["spec"]["template"], job["template"]["spec"]["completions"]
            slices = job["replicas"]
        self._admit(top, template["spec"], slices * hosts)
        state = self._run(top, template, self._pool_for(template, slices, hosts))
        for index in range(slices):
            metadata = {"namespace": namespace, "labels": template["metadata"]["labels"]}
            if top["kind"] == "JobSet":
                place = {"name": f"{name}-slice-{index}", "annotations": {SLICE_INDEX: str(index)}}
                self._store({"kind": "Job", "metadata": metadata | place, "spec": {}})
            for host in range(hosts):
                place = {"name": f"{name}-{index}-{host}", "annotations": {SLICE_INDEX: index, HOST_INDEX: host}}
                self._add_pod(metadata | place, template["spec"], state)
        if top["kind"] == "RayJob":
            self._start_ray(top, slices * hosts, template["metadata"]["labels"], state)

    def _add_pod(self, metadata, spec, state):
        status = {"name": "host", "image": spec["containers"][0]["image"], "state": state}
        spec = {"nodeName": "node", "subdomain": spec.get("subdomain")}
        self._store({"kind": "Pod", "metadata": metadata, "spec": spec, "status": {"containerStatuses": [status]}})

    def _admit(self, top, pod, hosts):
        namespace, objects = top["metadata"]["namespace"], self.cluster.objects
        assert ("serviceaccounts", namespace, pod.get("serviceAccountName", "default")) in objects
        if queue := top["metadata"]["labels"].get("kueue.x-k8s.io/queue-name"):
            behind = objects["clusterqueues", "", objects["localqueues", namespace, queue]["spec"]["clusterQueue"]]
            (group,) = behind["spec"]["resourceGroups"]
            quotas = {each["name"]: each["nominalQuota"] for each in group["flavors"][0]["resources"]}
            assert list(quotas) == group["coveredResources"]
            for resource, each in pod["containers"][0]["resources"]["limits"].items():
                assert int(quotas[resource]) >= int(each) * hosts
            top["spec"]["suspend"] = False

    def _pool_for(self, template, slices, hosts):
        selector = template["spec"].get("nodeSelector", {}).items()
        pools = [flags for flags in self.pools.values() if selector <= _node_labels(flags).items()]
        assert len(pools) >= (slices if hosts > 1 and f"{_LABEL}tpu-topology" in dict(selector) else 1), self.pools
        attached = {pairs(each)["subnetwork"] for each in pools[0].get("additional-node-network", "").split()}
        for interface in json.loads(template["metadata"]["annotations"].get("networking.gke.io/interfaces", "[]"))[1:]:
            assert (
                self.cluster.objects["gkenetworkparamsets", "", interface["network"]]["spec"]["vpcSubnet"] in attached
            )
        return pools[0]

    def _run(self, top, template, pool):
        """The state of the program's container."""
        project, pod, node = self._project, template["spec"], f"serviceAccount:{pool['service-account']}"
        (container,) = pod["containers"]
        for permission in ("logging.logEntries.create", "monitoring.timeSeries.create"):
            project.iam.allows(node, permission)  # Without them a node works, unseen.
        if not project.may_pull(node, container["image"]):
            message = f"failed to pull image {container['image']}: failed to fetch oauth token: 403 Forbidden"
            return {"waiting": {"reason": "ErrImagePull", "message": message}}
        account = f"{top['metadata']['namespace']}/{pod.get('serviceAccountName', 'default')}"
        member = node if pod.get("hostNetwork") else f"serviceAccount:{project.name}.svc.id.goog[{account}]"
        env = {each["name"]: each.get("value", "0").replace("$$", "$") for each in container["env"]}
        words = [word.replace("$$", "$") for word in container["command"] + container["args"]]
        if top["kind"] == "RayJob":  # Ray's worker would start the program.
            packed = json.loads(top["spec"]["runtimeEnvYAML"])["env_vars"][CONFIG_VARIABLE]
            config = json.loads(zlib.decompress(base64.b64decode(packed)))
            words, env = [*words[:4], *config["argv"]], env | config["env"]
        if ("daemonsets", "kube-system", "nccl-tcpxo-installer") in self.cluster.objects:
            words = [word.replace("/usr/local/nvidia/lib64/nccl-env-profile.sh", os.devnull) for word in words]
        began = _stamp()
        self._exit_code, lines, message = project.run_host(member, words, env)
        self._log = [(time.time(), _stamp(7), line) for line in lines]
        ended = {"exitCode": self._exit_code, "startedAt": began, "finishedAt": _stamp(), "message": message}
        return {"terminated": ended}

    def _log_of_pod(self):
        return Response(200, "".join(f"{stamp} {line}\n" for _, stamp, line in self._log).encode())

    def _start_ray(self, top, hosts, labels, state):
        name, namespace = top["metadata"]["name"], top["metadata"]["namespace"]
        started = "terminated" in state and not state["terminated"]["message"]
        top["status"] = {"rayClusterName": name, "jobDeploymentStatus": "Running" if started else "Initializing"}
        labels["ray.io/cluster"] = name
        metadata = {"name": f"{name}-head", "namespace": namespace, "labels": labels | {"ray.io/node-type": "head"}}
        head = top["spec"]["rayClusterSpec"]["headGroupSpec"]["template"]["spec"]
        self._add_pod(metadata, head, {"running": {"startedAt": _stamp()}})
        self._store({"kind": "Secret", "metadata": {"name": name, "namespace": namespace}, "data": {}})
        ended = {"state": "ended", "exit_code": self._exit_code, "started_at": time.time(), "ended_at": time.time()}
        log = "".join(f"{at:.6f} {line}\n" for at, _, line in self._log)
        self._ray_job = {"status": "SUCCEEDED", "metadata": top["spec"]["metadata"], "driver_node_id": "head"}
        self._ray_files = {log_file(name, host, 0): log for host in range(hosts)}
        self._ray_files[status_file(name)] = json.dumps({"placed_at": time.time(), "hosts": [ended] * hosts})

    def _dashboard(self, path, query):
        if path.startswith("/api/jobs/"):
            return Response(200, self._ray_job)
        text = self._ray_files.get(query["filename"])
        return Response(404, {"message": "not found"}) if text is None else Response(200, text.encode())
