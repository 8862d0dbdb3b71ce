"""The spec's `target` section for kind `ray`."""

from typing import TYPE_CHECKING, Annotated, ClassVar, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from components.core.clients.kubernetes.objects import Resource
from components.spec.base import Duration, FreeForm, SecretReference, SecretValueError
from components.spec.kubernetes import KubernetesSection
from components.spec.target import MachinePool

if TYPE_CHECKING:
    from components.spec.model import Spec

RAYJOBS = Resource("ray.io/v1", "rayjobs")


def _dashboard(address: str) -> str:
    if "@" in address or urlsplit(address.strip()).query:
        raise SecretValueError("the address holds a password or a query. Put a reference to a token in target.token")
    parts = urlsplit(address.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.fragment or parts.port == 0:
        raise ValueError("expected the URL of Ray's dashboard, such as http://ray-head:8265")
    return address.strip().rstrip("/")


class RayTarget(KubernetesSection):
    workload: ClassVar[Resource] = RAYJOBS
    image_variant: ClassVar[str] = "ray"

    kind: Literal["ray"] = "ray"
    """A RayJob on KubeRay; or, with `address`, a job on a Ray cluster that exists. See docs/ray.md."""
    address: Annotated[str, AfterValidator(_dashboard)] | None = None
    """The dashboard of an existing cluster. The Kubernetes keys and `image` are then not used. `SSL_CERT_FILE` names a
    private certificate authority.
    """
    token: SecretReference | None = None
    """A reference to that cluster's authentication token. The program does not inherit the node's `RAY_AUTH_TOKEN`:
    give it through `secrets` to one that calls Ray itself.
    """
    autoscaling: bool = False
    """Whether that cluster adds nodes on demand, so that readiness does not wait for them."""
    resources: dict[str, Annotated[float, Field(gt=0)]] = Field(default_factory=dict)
    """Ray resources that each host reserves, such as `{CPU: 32}`, besides its accelerators or one CPU. KubeRay's
    workers are told to offer them.
    """
    runtime_env: FreeForm = Field(default_factory=dict)
    """Ray's runtime environment for the hosts, such as `pip` or a remote `working_dir`. Variables go under `env`. It is
    stored with the run, so keep passwords out of its URLs.
    """
    head_patch: FreeForm = Field(default_factory=dict)
    """Like `patch`, for the head's pod, which asks for 1 CPU and 4 GiB."""
    ttl: Duration = 600.0
    """How long a finished RayJob keeps its cluster, accelerators included, if no pipeline deletes it."""

    @property
    def implementation(self) -> str:
        return f"components.targets.ray.{'existing:ExistingCluster' if self.address else 'kuberay:KubeRay'}"

    @property
    def needs_image(self) -> bool:
        return self.address is None

    @property
    def pods(self) -> KubernetesSection | None:
        return None if self.address else self

    @property
    def service_url(self) -> str | None:
        return self.address

    def secret_references(self) -> dict[str, str]:
        return {"target.token": self.token} if self.token else {}

    def machine_pool(self, spec: "Spec") -> MachinePool:
        if self.address is None:
            return super().machine_pool(spec)
        return MachinePool(frozenset([("address", self.address), ("chip", spec.machines.chip or "cpu")]))

    def addons(self, spec: "Spec") -> tuple[str, ...]:
        return ("kuberay", "cert-manager", "kuberay-tpu-webhook") if spec.machines.platform == "tpu" else ("kuberay",)

    def check_against(self, spec: "Spec") -> None:
        if "env_vars" in self.runtime_env:
            raise ValueError("Ray would expand each $ in target.runtime_env.env_vars. Put the variables under `env`")
        if not isinstance(self.runtime_env.get("py_modules", []), list):
            raise ValueError("target.runtime_env.py_modules must be a list of URIs")
        if self.address is None:
            super().check_against(spec)
            try:
                KubernetesSection(patch=self.head_patch).check_against(spec)
            except ValueError as error:
                raise ValueError(str(error).replace("target.patch", "target.head_patch")) from None
