"""What the steps may do in a cluster, and how KFP's steps get their keys."""

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator

from components.core.clients.kubernetes.objects import Object
from components.spec.kubernetes import KubernetesSection
from components.steps.remote_checks import secret_references, with_store_access
from components.targets.kubernetes.permissions import Rule, rules
from pipelines.setup.addons import namespace_step
from pipelines.setup.grants import CloudResource, Grant, grant_command, pod_member
from pipelines.setup.layout import Layout
from pipelines.setup.names import NAME, OWNED, OWNER, S3_KEYS, S3_SECRET
from pipelines.setup.shell import Code, SetupStep, or_fail, sh, unless, with_stdin

_RBAC = "rbac.authorization.k8s.io"
# YAML quotes this as it must quote the real number, which only the script can look up.
_ID_TO_COME = "0" * 21


def gang_access(layout: Layout, section: KubernetesSection) -> SetupStep:
    spec = with_store_access(layout.spec)
    wanted = rules(spec, section)
    by_google = layout.cluster is not None
    # GKE knows an account by its number when its token does not carry the address.
    users = [{"apiGroup": _RBAC, "kind": "User", "name": name} for name in (layout.account, _ID_TO_COME)]
    objects = [
        item
        for scope, namespace in (("namespace", section.namespace), ("cluster", None))
        for item in _granted(
            [rule for rule in wanted if rule.scope == scope], users if by_google else [_runner(layout)], namespace
        )
    ]
    about = "What the steps may do: run gangs in one namespace, and look at what decides whether they can start."
    if not by_google:
        return _applied(about, objects)
    number = layout.gcloud("iam service-accounts describe", layout.account, "--format=value(uniqueId)")
    up = [f"account_id=$({number})", with_stdin(f'{{ sed "s/{_ID_TO_COME}/$account_id/" | apply; }}', objects)]
    return SetupStep(about, up, _applied(about, objects).down)


def runner_steps(layout: Layout) -> Iterator[SetupStep]:
    """In KFP's own cluster, which is kubectl's current context."""
    namespace, account = layout.runner
    there = sh("kubectl", "get", "serviceaccount", account, f"--namespace={namespace}")
    problem = (
        f"KFP's account {account} is not in namespace {namespace} of kubectl's current context. "
        "Run setup with --kfp-namespace, or with engine.namespace=PROFILE on a multi-user installation."
    )
    yield SetupStep("KFP must be in the cluster of kubectl's current context.", [or_fail(there, problem)])
    if layout.project:
        member, steps = pod_member(layout, namespace, account), CloudResource("iam service-accounts", layout.account)
        annotate = ("kubectl", "annotate", "serviceaccount", account, f"--namespace={namespace}")
        up = [
            grant_command(layout, Grant(member, "iam.workloadIdentityUser", steps)),
            sh(*annotate, f"iam.gke.io/gcp-service-account={layout.account}"),
        ]
        about = "Workload Identity: KFP's steps act as the pipeline's account. This fails if they act as another."
        held = sh(there, r"--output=jsonpath={.metadata.annotations.iam\.gke\.io/gcp-service-account}")
        down = f'[ "$({held})" != {sh(layout.account)} ] ||\n  {sh(*annotate, "iam.gke.io/gcp-service-account-")}'
        yield SetupStep(about, up, [down])
    yield from _secret_steps(layout)


def _secret_steps(layout: Layout) -> Iterator[SetupStep]:
    names = defaultdict(set)
    for reference in secret_references(layout.spec).values():
        if reference.startswith("k8s:"):
            namespace, name, _ = reference.removeprefix("k8s:").split("/")
            names[namespace].add(name)
    for namespace, secrets in sorted(names.items()):
        if S3_SECRET in secrets:
            yield namespace_step(namespace)
            yield _s3_secret(namespace)
        rule = Rule("", "secrets", ("get",), names=tuple(sorted(secrets)))
        yield _applied(
            "The steps may read these secrets, and no others.", _granted([rule], [_runner(layout)], namespace)
        )


def _s3_secret(namespace: str) -> SetupStep:
    identity = (S3_SECRET, f"--namespace={namespace}")
    # printf is part of the shell, so the keys appear in no process's arguments.
    values = (Code(f'"{key}=${key}"') for key in S3_KEYS)
    create = sh("kubectl", "create", "secret", "generic", *identity, "--from-env-file=/dev/stdin")
    required = " ".join(f'"${{{key}:?is not set}}"' for key in S3_KEYS)
    lines = sh("printf", r"%s\n", *values)
    label = sh("kubectl", "label", "secret", *identity, OWNED)
    up = unless(
        sh("kubectl", "get", "secret", *identity), f"{{\n  : {required}\n  {lines} |\n    {create}\n  {label}\n  }}"
    )
    about = "The steps' S3 key, taken from this shell's variables. To change it, delete the Secret and run this again."
    return SetupStep(
        about,
        [up],
        [
            sh(
                "kubectl",
                "delete",
                "secret",
                identity[1],
                f"--selector={OWNED}",
                f"--field-selector=metadata.name={S3_SECRET}",
            )
        ],
    )


def _runner(layout: Layout) -> Object:
    namespace, account = layout.runner
    return {"kind": "ServiceAccount", "name": account, "namespace": namespace}


def _granted(wanted: list[Rule], subjects: list[Object], namespace: str | None) -> list[Object]:
    """A role and its binding. Their name follows from their content, so setting up a second spec takes nothing away."""
    kind, listed = "Role" if namespace else "ClusterRole", [rule.to_rbac() for rule in wanted]
    name = f"{NAME}-{hashlib.sha256(json.dumps([listed, subjects]).encode()).hexdigest()[:8]}"
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), "labels": OWNER}
    role = {"apiGroup": _RBAC, "kind": kind, "name": name}
    return [
        {"apiVersion": f"{_RBAC}/v1", "kind": kind, "metadata": metadata, "rules": listed},
        {
            "apiVersion": f"{_RBAC}/v1",
            "kind": f"{kind}Binding",
            "metadata": metadata,
            "roleRef": role,
            "subjects": subjects,
        },
    ]


def _applied(about: str, objects: list[Object]) -> SetupStep:
    down = [
        sh("kubectl", "delete", each["kind"].lower(), each["metadata"]["name"], "--ignore-not-found", *_inside(each))
        for each in reversed(objects)
    ]
    return SetupStep(about, [with_stdin("apply", objects)], down)


def _inside(item: Object) -> list[str]:
    return [f"--namespace={namespace}"] if (namespace := item["metadata"].get("namespace")) else []
