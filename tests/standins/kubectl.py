"""A cluster's objects, and kubectl and helm for the commands of a setup script."""

import json
import re

import yaml

from tests.standins.programs import Refused, split_flags

_RELEASES = {
    r"jobset/releases/download/v[\d.]+/": ("jobset.x-k8s.io", "jobsets"),
    r"kueue/releases/download/v[\d.]+/": (
        *("kueue.x-k8s.io", "workloads", "localqueues", "clusterqueues", "resourceflavors", "admissionchecks"),
        *("workloadpriorityclasses", "provisioningrequestconfigs"),
    ),
    r"kuberay/.*\?ref=v[\d.]+$": ("ray.io", "rayjobs"),
    r"cert-manager/releases/download/v[\d.]+/": ("cert-manager.io", "certificates"),
}
_COMMIT = "992db81257553607f1477945f1b3219632991829"
# What the manifests of GoogleCloudPlatform/container-engine-accelerators install, at these commits.
_DAEMON_SETS = {
    "98c85a6e581d7ec53329f9ab1de5f8626b637dbb/gpudirect-tcpx/nccl-tcpx-installer.yaml": "nccl-tcpx-installer:v3.1.12",
    f"{_COMMIT}/gpudirect-tcpxo/nccl-tcpxo-installer.yaml": "nccl-tcpxo-installer:v1.0.15",
    f"{_COMMIT}/gpudirect-rdma/nccl-rdma-installer.yaml": "nccl-rdma-installer:v1.1.1",
    f"{_COMMIT}/nri_device_injector/nri-device-injector.yaml": "device-injector:none",
}
_OF_GKE = ("batch", "apps", "rbac.authorization.k8s.io", "networking.gke.io", "")
_QUOTAS = '{range .spec.resourceGroups[0].flavors[0].resources[*]}{.name} {.nominalQuota}{"\\n"}{end}'


def plural(kind):
    kind = kind.lower().partition(".")[0]
    return kind + "es" if kind.endswith("ss") else kind if kind.endswith("s") else kind + "s"


def daemon_set(name, tag, **status):
    pod = {"initContainers": [{"name": name, "image": f"example.com/plugin:{tag}"}]}
    metadata = {"name": name, "namespace": "kube-system"}
    return {"kind": "DaemonSet", "metadata": metadata, "spec": {"template": {"spec": pod}}, "status": status}


def selects(selector, values):
    terms = (re.fullmatch(r"([^!=]+)(!?)=?(.*)", term).groups() for term in selector.split(",") if term)
    return all((values.get(key) == value if value else key in values) != bool(no) for key, no, value in terms)


class ClusterObjects:
    def __init__(self):
        self.objects = {}  # By (plural, namespace, name).
        self.groups = set(_OF_GKE)
        self.crds = {"networks.networking.gke.io", "gkenetworkparamsets.networking.gke.io"}
        self.stdin = {}  # What each Secret was made from.
        for name in ("default", "kube-system"):
            self.add_namespace(name)

    def add_namespace(self, name):
        self.put({"kind": "Namespace", "metadata": {"name": name, "labels": {"kubernetes.io/metadata.name": name}}})
        self.put({"kind": "ServiceAccount", "metadata": {"name": "default", "namespace": name}})

    def put(self, item):
        namespace = item["metadata"].get("namespace", "")
        if namespace and ("namespaces", "", namespace) not in self.objects:
            raise Refused(f"There is no namespace {namespace}.")
        if item.get("apiVersion", "v1").rpartition("/")[0] not in self.groups:
            raise Refused(f"The cluster does not serve {item['apiVersion']}.")
        self.objects[plural(item["kind"]), namespace, item["metadata"]["name"]] = item

    def listed(self, kind, namespace=None, selector=""):
        return [
            item
            for (its, inside, _), item in self.objects.items()
            if its == kind and namespace in (None, inside) and selects(selector, item["metadata"].get("labels", {}))
        ]

    def helm(self, words):
        if not re.fullmatch(r"[\d.]+", split_flags(words)[1].get("version", "")):
            raise Refused("With no version, this is whichever chart is the newest.")
        self.put({"kind": "MutatingWebhookConfiguration", "metadata": {"name": "kuberay-tpu-webhook"}})
        return ""

    def kubectl(self, words, stdin):
        (verb, *names), flags = split_flags(words)
        return getattr(self, f"_{verb}")([part for name in names for part in name.split("/", 1)], flags, stdin) or ""

    def _one(self, names, flags):
        key = plural(names[0]), flags.get("namespace", ""), names[1]
        if key not in self.objects:
            raise Refused(f"There is no {' '.join(key)}.")
        return self.objects[key]

    def _chosen(self, kind, flags):
        name = flags.get("field-selector", "").removeprefix("metadata.name=")
        found = self.listed(plural(kind), flags.get("namespace"), flags.get("selector", ""))
        return [item for item in found if name in ("", item["metadata"]["name"])]

    def _get(self, names, flags, _):
        if names[0] == "crd":
            if names[1] not in self.crds:
                raise Refused(f"There is no CRD {names[1]}.")
            return ""
        found = [self._one(names, flags)] if names[1:] else self._chosen(names[0], flags)
        output = flags.get("output", "name").removeprefix("jsonpath=")
        if output == _QUOTAS:
            quotas = found[0]["spec"]["resourceGroups"][0]["flavors"][0]["resources"]
            return "".join(f"{each['name']} {re.sub('000$', 'k', each['nominalQuota'])}\n" for each in quotas)
        path = "metadata.name" if output == "name" else output.strip("{.}").removeprefix("items[*].")
        for key in re.split(r"(?<!\\)\.", path):
            found = [each[key.replace("\\", "")] for each in found if key.replace("\\", "") in each]
        return " ".join(found)

    def _create(self, names, flags, stdin):
        kind, name = names[0], names[-1]
        if (plural(kind), flags.get("namespace", ""), name) in self.objects:
            raise Refused(f"{kind} {name} exists.")
        if kind == "namespace":
            return self.add_namespace(name)
        self.stdin[name] = stdin
        return self.put({"kind": kind, "metadata": {"name": name, "namespace": flags["namespace"]}})

    def _apply(self, _, flags, stdin):
        source = flags.get("filename") or flags["kustomize"]
        if source == "-":
            for item in yaml.safe_load_all(stdin):
                self.put(item)
        elif installed := _DAEMON_SETS.get(source.partition("/container-engine-accelerators/")[2]):
            self.put(daemon_set(*installed.split(":")))
        elif release := next((kinds for pattern, kinds in _RELEASES.items() if re.search(pattern, source)), None):
            self.groups.add(release[0])
            self.crds |= {f"{kind}.{release[0]}" for kind in release[1:]}
        else:
            raise Refused(f"{source} is not a release or a commit whose content is known.")

    def _patch(self, names, flags, _):
        for change in json.loads(flags["patch"]):
            inner, (*path, last) = self._one(names, flags), change["path"].split("/")[1:]
            for key in path:
                inner = inner[int(key) if key.isdecimal() else key]
            if (change["op"], last) == ("add", "-"):
                inner.append(change["value"])
            else:
                assert (change["op"], last in inner) == ("replace", True)
                inner[last] = change["value"]

    def _annotate(self, names, flags, _):
        annotations = self._one(names, flags)["metadata"].setdefault("annotations", {})
        key, _, value = "/".join(names[2:]).partition("=")
        if not value:
            annotations.pop(key.removesuffix("-"), None)
        elif annotations.setdefault(key, value) != value:
            raise Refused(f"{key} has another value.")

    def _label(self, names, flags, _):
        key, _, value = "/".join(names[2:]).partition("=")
        if self._one(names, flags)["metadata"].setdefault("labels", {}).setdefault(key, value) != value:
            raise Refused(f"{key} has another value.")

    def _delete(self, names, flags, _):
        if names[1:]:
            self.objects.pop((plural(names[0]), flags.get("namespace", ""), names[1]), None)
        for item in [] if names[1:] else self._chosen(names[0], flags):
            del self.objects[plural(names[0]), item["metadata"].get("namespace", ""), item["metadata"]["name"]]

    def _wait(self, *_):
        pass
