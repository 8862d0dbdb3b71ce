"""What setup decides for the user: names, places, and which parts a spec needs at all."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from urllib.parse import urlsplit

from components.errors import BadInputError
from components.images import naming
from components.images.step import needs_image
from components.spec.kubernetes import KubernetesSection
from components.spec.load import load_spec
from components.spec.model import Spec
from components.spec.target import with_pods
from components.steps.portable import tied_to_this_machine
from components.store.blobs import is_remote
from components.targets.kubernetes.gke import ClusterId, cluster_id
from pipelines.engines.vertex import Vertex
from pipelines.setup.shell import Code, sh
from pipelines.setup.site_file import as_words

NAME = "meshmark"
S3_SECRET = "meshmark-s3"
S3_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
# The tear-down deletes a cluster or repository only if it has this label.
MARK = "created-by=meshmark"

_SITE_KEYS = {
    "results": True,
    "cloud": True,
    "engine": True,
    "image": {"builder", "registry", "staging"},
    "target": {"kind", "cluster", "location", "endpoint", "namespace", "pull_secrets"},
}
_SHAPES = {
    "project": r"[a-z][a-z0-9-]{0,29}",
    "region": r"[a-z]+-[a-z]+\d+",
    "repository": r"[a-z][a-z0-9-]{0,62}",
    "service_account": r"[\w.-]+@[a-z0-9.-]+\.gserviceaccount\.com",
}


@dataclass(frozen=True, kw_only=True)
class Choices:
    engine: str | None = None
    zone: str | None = None
    s3_endpoint: str | None = None
    kfp_namespace: str = "kubeflow"
    steps_base: str | None = None


@dataclass(frozen=True, kw_only=True)
class Layout:
    spec: Spec  # With setup's defaults.
    words: Sequence[str]  # SPEC and KEY=VALUE, as the user gave them.
    choices: Choices
    engine: str
    zone: str

    @property
    def project(self) -> str:
        return self.spec.cloud.project or ""

    @property
    def region(self) -> str:
        return self.zone.rpartition("-")[0]

    @property
    def section(self) -> KubernetesSection | None:
        return with_pods(self.spec.target)

    @property
    def cluster(self) -> ClusterId | None:
        return cluster_id(self.spec, self.section) if self.section and self.section.cluster else None

    @property
    def account(self) -> str:
        return self.spec.cloud.service_account or ""

    @property
    def runner(self) -> tuple[str, str]:
        """The namespace and ServiceAccount in which KFP runs steps."""
        engine = self.spec.engine
        usual = "default-editor" if engine.namespace else "pipeline-runner"
        return engine.namespace or self.choices.kfp_namespace, engine.service_account or usual

    @property
    def site_words(self) -> list[str]:
        keys = {key: value for key, value in _SITE_KEYS.items() if key != "target" or self.section}
        site = self.spec.model_dump(mode="json", include=keys, exclude_unset=True, exclude_none=True)  # type: ignore[arg-type]
        # A mirror and its base image hold for the whole site. For the user's own image they belong to the spec.
        mirror = [word for word in self.words[1:] if word.startswith(("image.base=", "image.args"))]
        return [*as_words(site), *(mirror if self.spec.image.form == "trainer" else ())]

    def gcloud(self, command: str, *words: str | None) -> Code:
        return sh("gcloud", *command.split(), *words, f"--project={self.project}")

    def email(self, name: str) -> str:
        return f"{name}@{self.project}.iam.gserviceaccount.com"


def lay_out(spec: str, overrides: Sequence[str], choices: Choices) -> Layout:
    given = load_spec(spec, overrides)
    engine = choices.engine or ("kfp" if given.engine.endpoint or not given.cloud.project else "vertex")
    draft = Layout(spec=given, words=[spec, *overrides], choices=choices, engine=engine, zone=_zone(given, choices))
    _check(draft)
    layout = replace(draft, spec=load_spec(spec, [*overrides, *_defaults(draft)]))
    if (cluster := layout.cluster) and cluster.project != layout.project:
        raise BadInputError(f"target.cluster is in project {cluster.project}. Run setup with that as cloud.project.")
    if cluster and cluster.location not in (layout.zone, layout.region):
        raise BadInputError(f"--zone is {layout.zone}, but the cluster is in {cluster.location}. Name a zone there.")
    return layout


def left_to_the_user(layout: Layout) -> Iterator[str]:
    """What would still keep the spec from running once the script has run."""
    spec = layout.spec
    if layout.engine != "local":
        yield from tied_to_this_machine(spec)
    if layout.engine == "vertex":
        yield from Vertex(spec).missing_settings()
    if (address := getattr(spec.target, "address", None)) is None:
        return
    if layout.engine != "local" and urlsplit(address).hostname in ("localhost", "127.0.0.1", "::1"):
        yield f"target.address is {address}, which for a step is its own machine. Give an address that steps can reach."
    elif layout.engine == "vertex" and not spec.engine.network:
        yield f"Steps on Vertex run outside your network. Unless {address} is public, set engine.network."
    if spec.results.startswith("gs://"):
        yield (
            f"Setup does not change the Ray cluster. Its nodes keep checkpoints in {spec.results}, so give their "
            "account roles/storage.objectUser on that bucket."
        )


def _zone(spec: Spec, choices: Choices) -> str:
    cluster = getattr(spec.target, "cluster", None) or ""
    location = cluster.split("/")[3] if "/" in cluster else getattr(spec.target, "location", None) or spec.cloud.region
    # Every region has a zone b.
    zone = choices.zone or getattr(spec.target, "zone", None) or (location if location.count("-") > 1 else None)
    if choices.zone and not re.fullmatch(r"[a-z]+-[a-z]+\d+-[a-z0-9]+", choices.zone):
        raise BadInputError(f"--zone is {choices.zone[:80]!r}. Expected a zone, such as us-central1-b.")
    return zone or f"{location}-b"


def _check(draft: Layout) -> None:
    spec = draft.spec
    if spec.target.kind == "local":
        raise BadInputError("The local target needs no setup. Name a spec for a cluster, such as gke-cpu-hello.")
    if re.search(r"^([^/]*://)?[^/]*@", draft.choices.s3_endpoint or ""):
        raise BadInputError(
            "--s3-endpoint holds a key, which would be written into the site file and the pipeline. Remove it, and "
            f"export {' and '.join(S3_KEYS)}."
        )
    for key, shape in _SHAPES.items():
        if (value := getattr(spec.cloud, key)) is not None and not re.fullmatch(shape, value):
            raise BadInputError(f"cloud.{key} is {value[:80]!r}, which is not how Google Cloud names one. Check it.")
    if draft.project:
        return
    if draft.engine == "vertex" or spec.target.kind == "batch" or getattr(spec.target, "cluster", None):
        raise BadInputError("This needs Google Cloud. Add cloud.project=PROJECT.")
    if draft.engine == "kfp" and not (spec.results.startswith("s3://") and spec.image.registry):
        raise BadInputError(
            "Say where to set up. For Google Cloud, add cloud.project=PROJECT. For a KFP installation without it, "
            "add results=s3://BUCKET image.registry=HOST/PATH, and --s3-endpoint URL unless the bucket is Amazon's."
        )
    if needs_image(spec) and not spec.image.ref and (problem := naming.missing_registry(spec)):
        raise BadInputError(problem)


def _defaults(draft: Layout) -> Iterator[str]:
    spec, section = draft.spec, draft.section
    on_gke = draft.project and draft.engine != "kfp" and section and not section.context
    makes_cluster = on_gke and section and not section.cluster
    if draft.project:
        if "region" not in spec.cloud.model_fields_set:
            yield f"cloud.region={draft.region}"
        if not spec.cloud.service_account:
            yield f"cloud.service_account={draft.email(NAME)}"
        if not is_remote(spec.results):
            yield f"results=gs://{draft.project}-{NAME}"
        elif not naming.staging_location(spec):
            yield f"image.staging=gs://{draft.project}-{NAME}"
        if draft.engine == "vertex" and spec.results.startswith("s3://") and not spec.engine.root:
            yield f"engine.root=gs://{draft.project}-{NAME}/pipelines"
    elif spec.image.builder == "cloud-build":
        yield "image.builder=local"
    if makes_cluster and section:
        yield from (f"target.cluster={NAME}", f"target.location={section.location or draft.zone}")
    # A queue on a cluster that exists is most likely in the namespace that the spec means already.
    own_namespace = section and "namespace" not in section.model_fields_set and (makes_cluster or not section.queue)
    if own_namespace:
        yield f"target.namespace={NAME}"
    if draft.choices.s3_endpoint:
        yield f"engine.env.AWS_ENDPOINT_URL={draft.choices.s3_endpoint}"
    # On Amazon, steps may get their keys from a role instead.
    has_keys = draft.choices.s3_endpoint or S3_KEYS[0] in os.environ
    if (
        draft.engine == "kfp"
        and spec.results.startswith("s3://")
        and has_keys
        and S3_KEYS[0] not in spec.engine.secrets
    ):
        # Beside the hosts if it can be, where their pods can use it with no copy.
        namespace = NAME if own_namespace else section.namespace if section else draft.runner[0]
        yield from (f"engine.secrets.{key}=k8s:{namespace}/{S3_SECRET}/{key}" for key in S3_KEYS)
