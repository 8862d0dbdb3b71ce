"""The spec's `image` section."""

import re
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from components.spec.base import (
    AnyCase,
    Count,
    Duration,
    OneOrMany,
    ProcessText,
    SecretReference,
    SecretValueError,
    Section,
    VariableName,
    matching,
)
from components.spec.image_reference import Reference

if TYPE_CHECKING:
    from components.spec.model import Spec

_CONTENT_KEYS = ("ref", "source", "revision", "dockerfile", "target", "args", "base", "jax", "jax_index", "refresh")

SourceKind = Literal["disk", "bucket", "git"]
BuildMachine = Literal["e2-medium", "e2-standard-2", "e2-highcpu-8", "e2-highcpu-32"]


def source_kind(source: str) -> SourceKind:
    if source.startswith(("gs://", "s3://")):
        return "bucket"
    return "git" if re.match(r"(https?|ssh|git|file)://|\w[\w.-]*@[\w.-]+:", source) else "disk"


def _without_password(text: str) -> str:
    if re.search(r"https?://[^/\s]*@|://[^/\s]*:[^/\s]*@", text):
        raise SecretValueError(
            "the address holds a user name or password, which would be stored with the result. Remove it. "
            "A private repository's token goes in image.git_token. If the build needs any other login, "
            "build the image yourself and give image.ref"
        )
    return text


def _without_login(name: str) -> str:
    if re.match(r"[^/:]*:[^/]*@(?!sha\d)", name):
        raise SecretValueError("an image's name holds no login. Remove it, and run `docker login` instead")
    return name


def _reference(text: str) -> str:
    Reference.parse(_without_login(text))
    return text.strip()


def _registry(text: str) -> str:
    text = _without_login(text).strip().removeprefix("https://").rstrip("/")
    host = text.removeprefix("http://").partition("/")[0]
    if Reference.parse(f"{text.removeprefix('http://')}/image").registry != host:
        raise ValueError("expected a registry's host and an optional path, such as registry.example.com/team")
    return text


def _source(text: str) -> str:
    if not text.strip() or "\0" in text or ("://" in text and source_kind(text) == "disk"):
        raise (SecretValueError if "@" in text else ValueError)(
            "expected a directory, an archive on disk or at gs:// or s3://, or a git URL"
        )
    return text


def _inside_source(path: str, example: str = "docker/Dockerfile") -> str:
    pure = PurePosixPath(path)
    if not pure.parts or pure.is_absolute() or ".." in pure.parts or "\0" in path:
        raise ValueError(f"expected a path inside image.source and relative to it, such as {example}")
    return str(pure)


def _included(path: str) -> str:
    return _inside_source(path.strip(), example="build/kernels.so")


Address = Annotated[str, AfterValidator(_without_password)]
ImageName = Annotated[Address, AfterValidator(_reference)]
_JAX_VERSION = matching(r"nightly|\d+\.\d+\.\d+[a-z0-9.]*", "a version such as 0.10.2, or nightly")
_REVISION = matching(r"[^-+\s:\0][^\s:~^?*\[\\\0]*", "a branch, a tag or a full commit id")


class ImageSection(Section):
    ref: ImageName | None = None
    """An image that exists already. Nothing is built, whatever the other keys say. A tag is looked up once for each
    run. A digest is never looked up, so use one for a registry that only the cluster can reach.
    """
    source: Annotated[Address, AfterValidator(_source)] | None = None
    """What to build from. By default the built-in trainer, or `.` if `dockerfile` is set.

    - A directory, as it is now. For a remote engine it is uploaded to `sources/` in the results store. The result
      records its `HEAD`, and any uncommitted changes.
    - A `.tar.gz`, `.tar` or `.zip`, on disk or at `gs://` or `s3://`, read on every run. Its top level is the context,
      and its commit is the one that `git archive` wrote.
    - A git URL (`https://`, `ssh://`, `git@HOST:` or `file://`), fetched with submodules on every run. It may hold no
      password. The steps image has no SSH client, so use `https://` on a remote engine.
    """
    revision: Annotated[str, _REVISION] | None = None
    """A branch, a tag or a full commit id of a git URL, or of the repository that holds a directory. By default a URL's
    default branch, and a directory as it is. The local target runs a `command` in a scratch checkout of it.
    """
    include: Annotated[tuple[Annotated[str, AfterValidator(_included)], ...], OneOrMany] | None = None
    """Git-ignored files or folders that the image, or a local revision's checkout, does need. They are relative to
    `source`, and may have `*` and `**`. One that matches nothing is refused.
    """
    git_token: SecretReference | None = None
    """For a private https git URL: a reference to an access token, or to `USER:TOKEN`."""
    dockerfile: Annotated[str, AfterValidator(lambda path: _inside_source(path))] | None = None
    """The Dockerfile, relative to `source`. By default `Dockerfile`, unless `base` is set."""
    target: Annotated[str, matching(r"[A-Za-z][\w.-]*", "the name of a stage in the Dockerfile")] | None = None
    """The Dockerfile's stage to build. By default the last."""
    args: dict[VariableName, Annotated[ProcessText, AfterValidator(_without_password)]] = Field(default_factory=dict)
    """Build arguments. An image keeps them, so a credential is refused. For a package mirror, meshmark's own
    images take `PIP_INDEX_URL`, `PIP_EXTRA_INDEX_URL`, `PIP_FIND_LINKS`, `PIP_NO_INDEX` and `PIP_TRUSTED_HOST`.
    """
    base: ImageName | None = None
    """The image under the built-in trainer, by default `python:3.13-slim`. It needs Python 3.11 or later and pip. With
    `source`: the image onto which the source is copied, at the working directory `/app`.
    """
    jax: Annotated[str, AnyCase, _JAX_VERSION] | None = None
    """For the built-in trainer: a JAX version or `nightly`. By default the base image's, or else the pinned one. With
    `nightly`, each new wheel in the index gives a new image, and so does every run that cannot read the index.
    """
    jax_index: Annotated[Address, matching(r"https?://\S+", "the URL of a package index")] | None = None
    """The package index that holds `jax`. `nightly` needs it, and JAX's installation page gives the URL."""
    refresh: Duration | None = None
    """Rebuild from scratch once in each such period, for a Dockerfile that installs unpinned packages. `1d` starts at
    midnight UTC.
    """
    max_source_mb: Count = 256
    """The largest source, in millions of bytes before compression."""
    builder: Annotated[Literal["cloud-build", "local", "docker", "podman", "buildah"], AnyCase] = "cloud-build"
    """What builds. `local` is the first of docker, podman and buildah that works on the step's machine."""
    registry: Annotated[Address, AfterValidator(_registry)] | None = None
    """Where built images go: `HOST/PATH`, with `http://` before it if it has no TLS. Docker must also list such a one
    under `insecure-registries`. By default `cloud.repository` in Artifact Registry. Look-ups use Google's credentials
    for Google's registries, and otherwise what `docker login` or `podman login` stored.
    """
    staging: Annotated[str, matching(r"gs://[a-z0-9][\w.-]+(/.*)?", "gs://BUCKET/PATH")] | None = None
    """Where Cloud Build fetches the context. By default `results`, if that is in Cloud Storage."""
    machine_type: Annotated[BuildMachine, AnyCase] | None = None
    """Cloud Build's machine. By default the service chooses."""
    timeout: Duration = 3600.0
    """The longest that a build may work. `limits.queue` bounds its wait in Cloud Build's queue."""

    @property
    def form(self) -> Literal["existing", "trainer", "dockerfile", "overlay"]:
        if self.ref:
            return "existing"
        if self.dockerfile or (self.source and not self.base):
            return "dockerfile"
        return "overlay" if self.source else "trainer"

    @property
    def source_location(self) -> str | None:
        """Where the user's source is, if it is built."""
        return (self.source or ".") if self.form in ("dockerfile", "overlay") else None

    @property
    def dockerfile_path(self) -> str | None:
        return (self.dockerfile or "Dockerfile") if self.form == "dockerfile" else None

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.ref:
            return self
        if self.dockerfile and self.base:
            raise ValueError("image.dockerfile names its own base. Drop image.base, or pass it in image.args")
        if self.target and self.form != "dockerfile":
            raise ValueError("image.target is a stage of your own Dockerfile. Set image.dockerfile, or drop it")
        if self.jax and self.form != "trainer":
            raise ValueError("image.jax applies to the built-in trainer only. Pass a version in image.args instead")
        if self.jax == "nightly" and not self.jax_index:
            raise ValueError(
                "image.jax is nightly, and nightly wheels have a package index of their own. Set image.jax_index=URL, "
                "with the URL after -i under 'JAX nightly installation' at "
                "https://docs.jax.dev/en/latest/installation.html (or that of your mirror)"
            )
        if self.revision and source_kind(self.source or ".") == "bucket":
            raise ValueError("image.revision needs a git URL or a repository's folder in image.source, not an archive")
        return self

    def check_against(self, spec: "Spec") -> None:
        if self.revision and self.form == "trainer" and spec.target.needs_image:
            raise ValueError("image.revision needs a git URL or a repository's folder in image.source")

    def takes_revision(self, spec: "Spec") -> bool:
        """Whether the hosts would run a revision of the user's source."""
        if spec.target.needs_image:
            return self.source_location is not None
        return spec.target.is_local and spec.workload.kind == "command"

    @property
    def is_from_git(self) -> bool:
        return self.revision is not None or source_kind(self.source or ".") == "git"

    def is_checked_out(self, spec: "Spec") -> bool:
        """Whether local hosts run in a scratch checkout."""
        return spec.target.is_local and self.is_from_git and self.takes_revision(spec)

    def ignored_keys(self, spec: "Spec") -> list[str]:
        """The keys that are set, and say what should run, and have no effect."""
        used: tuple[str, ...]
        if spec.target.needs_image:
            used = ("ref",) if self.ref else _CONTENT_KEYS
        else:
            used = ("source", "revision") if self.is_checked_out(spec) else ()
        return [f"image.{key}" for key in _CONTENT_KEYS if getattr(self, key) and key not in used]
