"""The Google Cloud project: APIs, accounts, the bucket and the image repository."""

from collections.abc import Iterator

from components.steps.remote_checks import secret_references
from pipelines.setup.grants import buckets, grant_steps, secret_names, users_step
from pipelines.setup.layout import Layout
from pipelines.setup.names import MARK, NAME, NODES
from pipelines.setup.shell import SetupStep, sh, unless, when_prints


def api_step(layout: Layout) -> SetupStep:
    spec = layout.spec
    wanted = {
        "artifactregistry": not spec.image.registry,
        "cloudbuild": spec.image.builder == "cloud-build",
        "cloudresourcemanager": True,
        "compute": layout.cluster,
        "container": layout.cluster,
        "iam": True,
        "logging": True,
        "secretmanager": secret_names(secret_references(spec).values()),
        "storage": True,
    } | dict.fromkeys((*layout.engine.cloud_needs.apis, *layout.target_needs.apis), True)
    names = [f"{name}.googleapis.com" for name, needed in sorted(wanted.items()) if needed]
    about = "The APIs. The project must have a billing account."
    return SetupStep(about, [layout.gcloud("services enable", *names)], kept="The APIs stay on, and cost nothing.")


def project_steps(layout: Layout) -> Iterator[SetupStep]:
    yield _account(layout, layout.account, "The account of the pipeline's steps and builds.")
    if layout.cluster:
        yield _account(layout, layout.email(NODES), "The account of the nodes.")
    if own := layout.target_needs.vm_account:
        yield SetupStep(f"The VMs' account, {own}, must exist.", [], kept=f"{own} is your own, and keeps its roles.")
    yield from (_bucket(layout, bucket) for bucket in buckets(layout))
    if not layout.spec.image.registry:
        yield _repository(layout)
    yield from grant_steps(layout, to_pods=False)
    yield users_step(layout)
    if layout.target_needs.default_network:
        yield _default_network(layout)


def _account(layout: Layout, email: str, about: str) -> SetupStep:
    name, there = email.partition("@")[0], layout.gcloud("iam service-accounts describe", email)
    create = layout.gcloud("iam service-accounts create", name, f"--display-name={name}", f"--description={MARK}")
    up = [unless(there, create)] if email == layout.email(name) else []
    if email not in (layout.email(NAME), layout.email(NODES)):
        return SetupStep(about, up, kept=f"{email} is your own, and keeps its roles.")
    # The roles go first. A deleted account's would linger in the policy.
    held = layout.gcloud(
        "projects get-iam-policy",
        layout.project,
        "--flatten=bindings[].members",
        f"--filter=bindings.members=serviceAccount:{email}",
        "--format=value(bindings.role)",
    )
    revoke = layout.gcloud("projects remove-iam-policy-binding", layout.project, f"--member=serviceAccount:{email}")
    delete = layout.gcloud("iam service-accounts delete", email)
    maker = layout.gcloud("iam service-accounts describe", email, "--format=value(description)")
    down = [
        when_prints(
            maker, MARK, f'for role in $({held}); do\n  {revoke} --role="$role" --all >/dev/null\ndone\n  {delete}'
        )
    ]
    return SetupStep(about, up, down)


def _bucket(layout: Layout, bucket: str) -> SetupStep:
    flags = (f"--location={layout.spec.cloud.region}", "--uniform-bucket-level-access", "--public-access-prevention")
    create = layout.gcloud("storage buckets create", bucket, *flags)
    up = [unless(layout.gcloud("storage buckets describe", bucket), create)]
    remove = " ".join(sh("gcloud", "storage", "rm", "--recursive", bucket).split())
    return SetupStep(
        "A bucket, for results, sources and artifacts.", up, kept=f"Your results stay. To delete them: {remove}"
    )


def _repository(layout: Layout) -> SetupStep:
    name, where = layout.spec.cloud.repository, f"--location={layout.spec.cloud.region}"
    group = "artifacts repositories"
    create = layout.gcloud(f"{group} create", name, where, "--repository-format=docker", f"--labels={MARK}")
    up = [unless(layout.gcloud(f"{group} describe", name, where), create)]
    maker = layout.gcloud(f"{group} describe", name, where, "--format=value(labels.created-by)")
    return SetupStep(
        "A repository for images.", up, [when_prints(maker, NAME, layout.gcloud(f"{group} delete", name, where))]
    )


def _default_network(layout: Layout) -> SetupStep:
    network, rule = "default", "default-allow-internal"
    flags = (f"--network={network}", "--allow=tcp,udp,icmp", "--source-ranges=10.128.0.0/9")
    up = [
        unless(layout.gcloud(f"compute {group} describe", name), layout.gcloud(f"compute {group} create", name, *rest))
        for group, name, rest in (("networks", network, ("--subnet-mode=auto",)), ("firewall-rules", rule, flags))
    ]
    about = "The hosts use the default network, whose VMs must reach each other. Most projects have it already."
    return SetupStep(about, up, kept="The default network stays, since others may use it.")
