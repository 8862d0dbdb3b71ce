"""From the table of calls to IAM: who each identity is in this project, and which roles it needs on what."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from components.images import naming
from components.spec.cloud_calls import Call, Identity, Scope
from components.steps.remote_checks import secret_references
from pipelines.dag.compiler import vertex_root
from pipelines.engines.base import StepsRun
from pipelines.setup.calls import calls
from pipelines.setup.layout import Layout
from pipelines.setup.names import NODES
from pipelines.setup.shell import SetupStep


@dataclass(frozen=True)
class CloudResource:
    group: str  # Its gcloud command group.
    name: str
    flags: tuple[str, ...] = ()


@dataclass(frozen=True)
class Grant:
    member: str
    role: str
    resource: CloudResource


def grants(layout: Layout) -> dict[Grant, list[Call]]:
    """Each role that setup gives, with the calls that need it."""
    wanted: dict[Grant, list[Call]] = {}
    for call in calls(layout):
        if member := member_of(layout, call.identity):
            for resource in _resources(layout, call.scope):
                wanted.setdefault(Grant(member, call.role, resource), []).append(call)
    # One account may be several identities, and a reader's role adds nothing to a writer's.
    return {
        grant: its
        for grant, its in wanted.items()
        if not any(
            (other.member, other.resource) == (grant.member, grant.resource)
            and _permissions(its) < _permissions(theirs)
            for other, theirs in wanted.items()
        )
    }


def grant_steps(layout: Layout, *, to_pods: bool) -> Iterator[SetupStep]:
    """One for each member. Pods can be given a role only once the project has a cluster with Workload Identity."""
    every = grants(layout)
    for member in dict.fromkeys(grant.member for grant in every if is_pod(grant.member) == to_pods):
        its = {grant: why for grant, why in every.items() if grant.member == member}
        needs = [call for why in its.values() for call in why]
        who = " and ".join(dict.fromkeys(call.identity for call in needs)).capitalize()
        purposes = "; ".join(dict.fromkeys(call.purpose for call in needs))
        yield SetupStep(f"{who}, as {member}, may: {purposes}.", [grant_command(layout, grant) for grant in its])


def grant_command(layout: Layout, grant: Grant) -> str:
    resource = grant.resource
    words = (resource.name, f"--member=serviceAccount:{grant.member}", f"--role=roles/{grant.role}", *resource.flags)
    return "retry " + layout.gcloud(f"{resource.group} add-iam-policy-binding", *words)


def roles_of(layout: Layout, *identities: Identity) -> list[str]:
    """`roles/ROLE on RESOURCE`, for telling the user."""
    needed = (call for call in calls(layout) if call.identity in identities)
    named = (f"roles/{call.role} on {each.name}" for call in needed for each in _resources(layout, call.scope))
    return list(dict.fromkeys(named))


def users_step(layout: Layout) -> SetupStep:
    identities = (Identity.USER, Identity.STEPS) if layout.steps_run is StepsRun.HERE else (Identity.USER,)
    roles = "; ".join(roles_of(layout, *identities))
    return SetupStep(f"People get no roles here. To start runs, anyone but the project's owner needs: {roles}.", [])


def member_of(layout: Layout, identity: Identity) -> str | None:
    """None for a person, and for machines that are not setup's to make."""
    section = layout.section
    match identity:
        case Identity.STEPS if layout.steps_run is not StepsRun.HERE:
            return layout.account
        case Identity.BUILDER:
            return layout.account
        case Identity.NODES if layout.cluster:
            return layout.email(NODES)
        case Identity.NODES if layout.spec.target.cloud_needs:
            return layout.target_needs.vm_account or layout.account
        # Workload Identity passes over a pod on its node's network, which then acts as the node.
        case Identity.HOSTS if section is None or section.uses_host_network(layout.spec):
            return member_of(layout, Identity.NODES)
        case Identity.HOSTS if section and (layout.cluster or layout.steps_run is StepsRun.IN_CLUSTER):
            return pod_member(layout, section.namespace, section.service_account or "default")
    return None


def pod_member(layout: Layout, namespace: str, account: str) -> str:
    return f"{layout.project}.svc.id.goog[{namespace}/{account}]"


def is_pod(member: str) -> bool:
    return member.endswith("]")


def buckets(layout: Layout) -> list[str]:
    scopes = (Scope.RESULTS, Scope.STAGING, Scope.PIPELINE_ROOT)
    return sorted({bucket.name for scope in scopes for bucket in _resources(layout, scope)})


def secret_names(references: Iterable[str]) -> list[str]:
    return sorted({each.removeprefix("gsm:").partition("/versions/")[0] for each in references if each[:4] == "gsm:"})


def _permissions(needs: list[Call]) -> set[str]:
    return {permission for call in needs for permission in call.permissions}


def _resources(layout: Layout, scope: Scope) -> list[CloudResource]:
    spec = layout.spec
    match scope:
        case Scope.PROJECT:
            return [CloudResource("projects", layout.project, ("--condition=None",))]
        case Scope.RESULTS:
            return _bucket_of(spec.results)
        case Scope.STAGING:
            return _bucket_of(naming.staging_location(spec))
        case Scope.PIPELINE_ROOT:
            return _bucket_of(vertex_root(spec))
        case Scope.REPOSITORY:
            image = naming.repository(spec, "image").name
            own = re.match(rf"([\w-]+)-docker\.pkg\.dev/{layout.project}/([^/]+)/", image)
            return [CloudResource("artifacts repositories", own[2], (f"--location={own[1]}",))] if own else []
        case Scope.STEP_SECRETS:
            return [CloudResource("secrets", name) for name in secret_names(secret_references(spec).values())]
        case Scope.HOST_SECRETS:
            return [CloudResource("secrets", name) for name in secret_names(spec.secrets.values())]
        case Scope.PIPELINE_ACCOUNT:
            return [CloudResource("iam service-accounts", layout.account)]
        case Scope.NODE_ACCOUNT:
            return [
                CloudResource("iam service-accounts", email) for email in [member_of(layout, Identity.NODES)] if email
            ]


def _bucket_of(place: str | None) -> list[CloudResource]:
    return [CloudResource("storage buckets", "/".join(place.split("/")[:3]))] if place and place[:5] == "gs://" else []
