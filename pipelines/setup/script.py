"""The whole script, and the tear-down that matches it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pipelines.engines.base import StepsRun
from pipelines.engines.submission import builds_here
from pipelines.setup import access, addons, gke, networks, preconditions
from pipelines.setup.grants import grant_steps
from pipelines.setup.layout import Layout
from pipelines.setup.project import api_step, project_steps
from pipelines.setup.shell import PRELUDE, Code, SetupStep, comment, or_fail, sh


@dataclass(frozen=True)
class _Parts:
    outside: Sequence[SetupStep]
    inside: Sequence[SetupStep]  # In the hosts' cluster.


def setup_script(layout: Layout) -> str:
    parts = _parts(layout)
    inside = _up(parts.inside)
    if cluster := layout.cluster:
        opening = comment("What follows is in the GKE cluster.") + "\n(\n" + "\n".join(gke.connect(layout, cluster))
        inside = [opening, *inside, ")"]
    about = (
        f"Prepares what {layout.spec.name} needs on the {layout.engine_name} engine. It is safe to run again: whatever "
        "exists is left as it is, but for the quota of setup's own queue, which may rise. The same `meshmark setup` "
        "command with --teardown prints the way back."
    )
    blocks = [*_up([_tools(layout, building=True), *parts.outside]), *inside, *_up(list(_finish(layout)))]
    return _script(about, blocks)


def teardown_script(layout: Layout) -> str:
    parts = _parts(layout)
    everything = layout.choices.everything
    inside = _down(parts.inside, everything)
    if inside and (cluster := layout.cluster):
        opening = f"if exists {gke.describe(layout, cluster)}; then (\n" + "\n".join(gke.connect(layout, cluster))
        inside = [opening, *inside, ") fi"]
    about = (
        f"Removes what `meshmark setup` made for {layout.spec.name}, and what specs share. First delete your schedules "
        "and cancel your runs."
        if everything
        else f"Removes what `meshmark setup` made for {layout.spec.name} alone. The cluster, accounts, images, queues "
        "and networks stay, since other specs may use them. --all removes those too."
    )
    start = _up([_tools(layout, building=False), *networks.naming(layout)])
    blocks = [*start, *inside, *_down(parts.outside, everything)]
    return _script(f"{about} It is safe to run again. meshmark.yaml stays.", blocks)


def _parts(layout: Layout) -> _Parts:
    outside = [api_step(layout), *preconditions.checks(layout), *project_steps(layout)] if layout.project else []
    if layout.steps_run is StepsRun.IN_CLUSTER:
        outside += access.runner_steps(layout)
    if (section := layout.section) is None:
        return _Parts(outside, [])
    if cluster := layout.cluster:
        outside += gke.cluster_steps(layout, cluster, section)
    if layout.project:
        outside += grant_steps(layout, to_pods=True)
    inside = [addons.namespace_step(section.namespace, section.service_account), *addons.addon_steps(layout, section)]
    if layout.steps_run is not StepsRun.HERE:  # The local engine's steps have the user's own rights.
        inside.append(access.gang_access(layout, section))
    return _Parts(outside, inside)


def _tools(layout: Layout, *, building: bool) -> SetupStep:
    wanted = {
        "meshmark": building and "Activate the environment in which it is installed.",
        "gcloud": layout.project and "See https://cloud.google.com/sdk/docs/install",
        "kubectl": (layout.section or layout.steps_run is StepsRun.IN_CLUSTER)
        and "See https://kubernetes.io/docs/tasks/tools/",
        "gke-gcloud-auth-plugin": layout.cluster and "Run: gcloud components install gke-gcloud-auth-plugin",
        "helm": building and addons.needs_tpu_webhook(layout) and "See https://helm.sh/docs/intro/install/",
    }
    up = [or_fail(f"command -v {name}", f"{name} is missing. {fix}") for name, fix in wanted.items() if fix]
    if layout.project:
        up.append(
            or_fail(
                layout.gcloud("projects describe", layout.project), "Run `gcloud auth login`, and check cloud.project."
            )
        )
    if layout.project and building:
        token = layout.gcloud("auth application-default print-access-token")
        up.append(or_fail(token, "Run: gcloud auth application-default login"))
    if layout.section and layout.section.context:
        up.append(f'kubectl() {{ command kubectl {sh(f"--context={layout.section.context}")} "$@"; }}')
    return SetupStep("The programs and logins that this needs.", up)


def _finish(layout: Layout) -> Iterator[SetupStep]:
    spec = layout.spec
    yield SetupStep(
        "The site file, meshmark.yaml, in the working directory.", [sh("meshmark", "site", *layout.site_words)]
    )
    if spec.results.startswith("s3://"):
        about = "The results bucket, reached with this shell's own AWS_ENDPOINT_URL and keys."
        yield SetupStep(about, [sh("meshmark", "make-bucket", spec.results)])
    if layout.steps_run is StepsRun.HERE:
        return
    base = layout.choices.steps_base
    build = sh("meshmark", "build", "--steps", base and f"--steps-base={base}")
    record = sh("meshmark", "site", Code('"engine.steps_image=$steps_image"'))
    yield SetupStep("The image in which the pipeline's steps run.", [f"steps_image=$({build})", record])
    if builds_here(spec):
        about = "The hosts' image. Steps can run no builder, and will find it in the registry by its content."
        yield SetupStep(about, [sh("meshmark", "build", *layout.words)])


def _up(steps: Sequence[SetupStep]) -> list[str]:
    return ["\n".join([comment(step.about), *step.up]) for step in steps if step.up or not step.down]


def _down(steps: Sequence[SetupStep], everything: bool) -> list[str]:
    blocks = (
        "\n".join([comment(step.kept or f"Undo: {step.about}"), *step.down])
        for step in reversed(steps)
        if (step.down or step.kept) and (everything or not step.is_shared)
    )
    return list(blocks)


def _script(about: str, blocks: Sequence[str]) -> str:
    return "\n\n".join([f"#!/usr/bin/env bash\n{comment(about)}\n{PRELUDE}", *dict.fromkeys(blocks)]) + "\n"
