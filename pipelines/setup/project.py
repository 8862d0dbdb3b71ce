"""The Google Cloud project: APIs, accounts, the bucket and the image repository, with the least roles for each."""

from collections.abc import Iterator

from components.images import naming
from components.steps.portable import secret_references
from pipelines.compile import artifact_root
from pipelines.setup.layout import MARK, NAME, Layout
from pipelines.setup.shell import Step, sh, unless, when, when_prints

NODES = f"{NAME}-nodes"


def project_steps(layout: Layout) -> Iterator[Step]:
    yield _apis(layout)
    yield _account(layout, layout.account, "The account of the pipeline's steps and builds", _pipeline_roles(layout))
    if layout.cluster:
        roles = {"container.defaultNodeServiceAccount": "send logs and metrics"}
        yield _account(layout, layout.email(NODES), "The account of the nodes", roles)
    yield from (_bucket(layout, bucket) for bucket in buckets(layout))
    if not layout.spec.image.registry:
        yield _repository(layout)
    if grants := [_secret_grant(layout, name) for name in _secret_names(layout)]:
        yield Step("The steps may read the secrets that the spec names, which must exist.", grants)
    if layout.spec.target.kind == "batch":
        yield from _batch(layout)


def buckets(layout: Layout) -> list[str]:
    spec = layout.spec
    places = (spec.results, artifact_root(spec), naming.staging_location(spec))
    return sorted({"/".join(place.split("/")[:3]) for place in places if place and place.startswith("gs://")})


def grant(layout: Layout, group: str, resource: str, member: str, role: str, *flags: str) -> str:
    words = (resource, f"--member=serviceAccount:{member}", f"--role=roles/{role}", *flags)
    return "retry " + layout.gcloud(f"{group} add-iam-policy-binding", *words)


def _apis(layout: Layout) -> Step:
    spec, batch = layout.spec, layout.spec.target.kind == "batch"
    wanted = {
        "aiplatform": layout.engine == "vertex",
        "artifactregistry": not spec.image.registry,
        "batch": batch,
        "cloudbuild": spec.image.builder == "cloud-build",
        "cloudresourcemanager": True,
        "compute": batch or layout.cluster,
        "container": layout.cluster,
        "iam": True,
        "iamcredentials": layout.engine == "kfp",
        "logging": True,
        "secretmanager": _secret_names(layout),
        "storage": True,
    }
    names = [f"{name}.googleapis.com" for name, needed in wanted.items() if needed]
    about = "The APIs. The project must have a billing account."
    return Step(about, [layout.gcloud("services enable", *names)], kept="The APIs stay on, and cost nothing.")


def _pipeline_roles(layout: Layout) -> dict[str, str]:
    builds, batch = layout.spec.image.builder == "cloud-build", layout.spec.target.kind == "batch"
    wanted = [
        (layout.engine == "vertex", "aiplatform.user", "run on Vertex"),
        (builds, "cloudbuild.builds.editor", "start builds"),
        (builds or batch, "logging.logWriter", "write logs"),
        (layout.cluster, "container.clusterViewer", "find the cluster, where RBAC says what it may do"),
        (batch, "batch.jobsEditor", "start Batch jobs"),
        (batch, "batch.agentReporter", "be their VMs"),
        (batch, "logging.viewer", "read their logs"),
        (batch, "compute.viewer", "look up machines and quota"),
    ]
    return {role: purpose for needed, role, purpose in wanted if needed}


def _account(layout: Layout, email: str, about: str, roles: dict[str, str]) -> Step:
    name, there = email.partition("@")[0], layout.gcloud("iam service-accounts describe", email)
    create = layout.gcloud("iam service-accounts create", name, f"--display-name={name}")
    up = [unless(there, create)] if email == layout.email(name) else []
    up += [grant(layout, "projects", layout.project, email, role, "--condition=None") for role in roles]
    if email == layout.account:
        up.append(grant(layout, "iam service-accounts", email, email, "iam.serviceAccountUser"))
        roles = roles | {"": "act as itself"}
    about = f"{about}. It may: {'; '.join(roles.values())}."
    if email not in (layout.email(NAME), layout.email(NODES)):
        return Step(about, up, kept=f"{email} is your own, and keeps its roles.")
    # The roles go first. A deleted account's would linger in the policy.
    held = layout.gcloud(
        "projects get-iam-policy",
        layout.project,
        "--flatten=bindings[].members",
        f"--filter=bindings.members=serviceAccount:{email}",
        "--format=value(bindings.role)",
    )
    revoke = layout.gcloud("projects remove-iam-policy-binding", layout.project, f"--member=serviceAccount:{email}")
    down = [
        f'for role in $({held}); do\n  {revoke} --role="$role" --all >/dev/null\ndone',
        when(there, layout.gcloud("iam service-accounts delete", email)),
    ]
    return Step(about, up, down)


def _bucket(layout: Layout, bucket: str) -> Step:
    flags = (f"--location={layout.spec.cloud.region}", "--uniform-bucket-level-access", "--public-access-prevention")
    create = layout.gcloud("storage buckets create", bucket, *flags)
    # Vertex and Cloud Build look at the bucket itself before they use its objects.
    roles = ("storage.objectUser", "storage.legacyBucketReader")
    up = [unless(layout.gcloud("storage buckets describe", bucket), create)]
    up += [grant(layout, "storage buckets", bucket, layout.account, role) for role in roles]
    remove = " ".join(sh("gcloud", "storage", "rm", "--recursive", bucket).split())
    return Step(
        "A bucket, for results, sources and artifacts.", up, kept=f"Your results stay. To delete them: {remove}"
    )


def _repository(layout: Layout) -> Step:
    name, where = layout.spec.cloud.repository, f"--location={layout.spec.cloud.region}"
    group = "artifacts repositories"
    create = layout.gcloud(f"{group} create", name, where, "--repository-format=docker", f"--labels={MARK}")
    up = [unless(layout.gcloud(f"{group} describe", name, where), create)]
    up.append(grant(layout, group, name, layout.account, "artifactregistry.writer", where))
    if layout.cluster:
        up.append(grant(layout, group, name, layout.email(NODES), "artifactregistry.reader", where))
    maker = layout.gcloud(f"{group} describe", name, where, "--format=value(labels.created-by)")
    return Step(
        "A repository for images.", up, [when_prints(maker, NAME, layout.gcloud(f"{group} delete", name, where))]
    )


def _secret_names(layout: Layout) -> list[str]:
    references = secret_references(layout.spec).values()
    return sorted({each.removeprefix("gsm:").partition("/versions/")[0] for each in references if each[:4] == "gsm:"})


def _secret_grant(layout: Layout, name: str) -> str:
    return grant(layout, "secrets", name, layout.account, "secretmanager.secretAccessor")


def _batch(layout: Layout) -> Iterator[Step]:
    target = layout.spec.target
    if own := getattr(target, "service_account", None):
        up = [grant(layout, "iam service-accounts", own, layout.account, "iam.serviceAccountUser")]
        for role in ("batch.agentReporter", "logging.logWriter", "artifactregistry.reader"):
            up.append(grant(layout, "projects", layout.project, own, role, "--condition=None"))
        up += [grant(layout, "storage buckets", bucket, own, "storage.objectUser") for bucket in buckets(layout)]
        yield Step("The VMs' own account, which must exist.", up, kept=f"{own} is your own, and keeps its roles.")
    if not any(getattr(target, key, None) for key in ("network", "subnetwork", "instance_template")):
        network, rule = "default", "default-allow-internal"
        flags = (f"--network={network}", "--allow=tcp,udp,icmp", "--source-ranges=10.128.0.0/9")
        up = [
            unless(
                layout.gcloud(f"compute {group} describe", name), layout.gcloud(f"compute {group} create", name, *rest)
            )
            for group, name, rest in (("networks", network, ("--subnet-mode=auto",)), ("firewall-rules", rule, flags))
        ]
        about = "Batch uses the default network, whose VMs must reach each other. Most projects have it already."
        yield Step(about, up, kept="The default network stays, since others may use it.")
