"""Whether a spec can work where the steps share no machine with the user, or with each other."""

import posixpath
from collections.abc import Iterator

from components.core.blobs.base import is_remote
from components.core.errors import BadInputError
from components.images import naming
from components.images.host_image import local_source
from components.spec.base import format_duration
from components.spec.credentials import describe_credential, withheld_keys
from components.spec.model import Spec
from components.spec.workload import LlmWorkload
from components.steps.environment import StepEngine

_BUILT_IN_DATA = ("synthetic", "pydoc")


def refuse(problems: list[str]) -> None:
    if problems:
        listed = f" {problems[0]}" if len(problems) == 1 else "".join(f"\n  - {each}" for each in problems)
        raise BadInputError(f"This cannot run on a remote engine.{listed}")


def local_dependencies(spec: Spec) -> list[str]:
    """What the spec asks for that no site setting and no upload can mend."""
    if spec.target.is_local:
        return [
            f"target.kind is {spec.target.kind}, but a remote engine runs each step on a machine of its own. "
            "Set target.kind to job, jobset, ray or batch, or use --engine local."
        ]
    problems = [*_local_files(spec), *_local_secrets(spec)]
    problems += (describe_credential(key, "the store or a request") for key in withheld_keys(spec))
    if (pods := spec.target.pods) and pods.context:
        problems.append(
            "target.context is in your kubeconfig, which steps do not have. Set target.cluster to a GKE cluster, "
            "or set target.context=null for the cluster that KFP runs in."
        )
    if spec.target.needs_image and (spec.image.source_location or "").startswith("file://"):
        problems.append("image.source is a repository on this machine. Give its folder, or a git URL.")
    return problems


def missing_settings(spec: Spec) -> list[str]:
    """What `meshmark setup` would have put in the site file."""
    problems = []
    if not is_remote(spec.results):
        problems.append(
            f"results is the folder {spec.results}, which steps cannot share. Set results=gs://BUCKET or s3://BUCKET."
        )
    builds = spec.target.needs_image and spec.image.form != "existing"
    if builds and (problem := naming.missing_registry(spec) or naming.missing_for_builder(spec)):
        problems.append(problem)
    return problems


def too_long_for(engine: StepEngine, spec: Spec) -> list[str]:
    """A step follows its hosts from the queue to their end."""
    if spec.limits.queue + spec.limits.total <= engine.longest_step_days * 86400:
        return []
    return [
        f"limits.queue ({format_duration(spec.limits.queue)}) and limits.total ({format_duration(spec.limits.total)}) "
        f"add up to more than the {engine.longest_step_days} days after which {engine.name.title()} cancels a step. "
        "Lower them, or use another engine."
    ]


def missing_uploads(spec: Spec) -> list[str]:
    if (source := local_source(spec)) is None:
        return []
    return [
        f"The image's source ({source}) is on a local disk. Set image.source to a git URL, "
        "or upload it with `meshmark compile --build`."
    ]


def with_store_access(spec: Spec) -> Spec:
    """Hosts write checkpoints to the store, so on S3 they get the steps' AWS_ variables unless they have their own."""
    if not spec.results.startswith("s3://"):
        return spec

    def inherited(variables: dict[str, str]) -> dict[str, str]:
        own = spec.env.keys() | spec.secrets.keys()
        return {name: value for name, value in variables.items() if name.startswith("AWS_") and name not in own}

    env, secrets = inherited(spec.engine.env), inherited(spec.engine.secrets)
    env = {name: value for name, value in env.items() if name not in secrets}
    return spec.model_copy(update={"env": env | spec.env, "secrets": secrets | spec.secrets})


def secret_references(spec: Spec) -> dict[str, str]:
    """Every secret that a step looks up, by its key in the spec."""
    found = {
        **{f"secrets.{name}": reference for name, reference in spec.secrets.items()},
        **{f"engine.secrets.{name}": reference for name, reference in spec.engine.secrets.items()},
        "alerts.webhook": spec.alerts.webhook,
        "alerts.heartbeat": spec.alerts.heartbeat,
        "image.git_token": spec.image.git_token,
        **spec.target.secret_references(),
    }
    return {key: reference for key, reference in found.items() if reference}


def _local_secrets(spec: Spec) -> Iterator[str]:
    for key, reference in secret_references(spec).items():
        scheme, _, name = reference.partition(":")
        if scheme == "env" and name not in spec.engine.env and (name not in spec.engine.secrets or "engine" in key):
            yield f"{key} is {reference}, and steps do not have your variables. Use k8s:NAMESPACE/NAME/KEY or gsm:NAME."


def _local_files(spec: Spec) -> Iterator[str]:
    workload, pods = spec.workload, spec.target.pods
    # A path may well exist in an image of the user's own, or in whatever a patch mounts.
    may_be_anywhere = spec.image.form != "trainer" or spec.image.base or (pods and pods.patch)
    if not isinstance(workload, LlmWorkload) or not spec.target.needs_image:
        return
    paths = [("data", path) for path in workload.data if path not in _BUILT_IN_DATA]
    paths += [("tokenizer", path) for path in [workload.tokenizer or ""] if path.endswith(".json")]
    mounts = tuple(f"{volume.path.rstrip('/')}/" for volume in (pods.volumes if pods else ()))
    for key, path in paths:
        mounted = f"{posixpath.normpath(path)}/".startswith(mounts)
        if not (
            is_remote(path) or mounted or (may_be_anywhere and (posixpath.isabs(path) or spec.image.source_location))
        ):
            yield (
                f"workload.{key} names {path}, which the hosts do not have. "
                "Copy it to a bucket and give its URI, or mount it with target.volumes."
            )
