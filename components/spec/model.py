"""The spec as a whole, and its small sections."""

import re
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from components.hardware.resolve import Hardware, resolve_hardware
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
)
from components.spec.command import CommandWorkload
from components.spec.engine import EngineSection
from components.spec.gate import Alerts, Gate
from components.spec.hardware import HardwareSection
from components.spec.image import ImageSection
from components.spec.target import AnyTarget, LocalTarget
from components.spec.workload import BuiltinWorkload, HelloWorkload


def _benchmark_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w .+=,@-]*", name) or len(name.encode()) > 200 or name.endswith((" ", ".")):
        raise ValueError(
            "a name has up to 200 letters, digits, spaces and _ . + = , @ -, and starts with a letter or digit"
        )
    return name


def _results_location(location: str) -> str:
    scheme, separator, rest = location.partition("://")
    if separator and scheme != "file" and "@" in rest.partition("/")[0]:
        raise SecretValueError("a bucket's address holds no login. Set it in the environment, or in engine.secrets")
    if not location or "\0" in location or (separator and (scheme not in ("gs", "s3", "file") or not rest.strip("/"))):
        raise ValueError("expected a folder, gs://BUCKET/PATH or s3://BUCKET/PATH")
    return location


class Cloud(Section):
    project: str | None = None
    """The Google Cloud project."""
    region: str = "us-central1"
    """Where builds, pipelines and Batch jobs run."""
    repository: str = "meshmark"
    """The Artifact Registry repository for built images."""
    service_account: str | None = None
    """The account, as an email address, that builds and pipelines run as."""


class Limits(Section):
    queue: Duration = 2 * 3600.0
    """The longest wait in a queue."""
    start: Duration = 30 * 60.0
    """From admission until every host runs and has joined the others."""
    first_step: Duration = 30 * 60.0
    """From joining until the first step ends, and for any later compilation."""
    stall: Duration = 10 * 60.0
    """The longest time without progress, or without a heartbeat from a host."""
    total: Duration = 6 * 3600.0
    """From the first admission until the end, restarts included."""
    restarts: Annotated[int, Field(ge=0, le=1000)] = 3
    """How often the gang may restart after a lost, preempted or hung host."""


class Fault(Section):
    kind: Annotated[Literal["kill", "preempt", "hang", "slow"], AnyCase]
    """SIGKILL, SIGTERM, a main thread that never returns, or a delay in this step and every later one."""
    host: Annotated[int, Field(ge=0)] = 0
    """The host that suffers it."""
    step: Count = 1
    """The step at whose start it happens."""
    attempt: Annotated[int, Field(ge=0)] | None = None
    """The attempt in which it happens, from 0. By default each fault happens once, in the order of their steps."""
    delay: Duration = 0.5
    """For `slow`: the time added to each step."""


class Spec(Section):
    format: Annotated[int, Field(ge=1, le=1)] = 1
    """The version of the spec format."""
    name: Annotated[str, AfterValidator(_benchmark_name)] = "benchmark"
    """History is kept under this name. It defaults to the name of the spec's file."""
    results: Annotated[str, AfterValidator(_results_location)] = ".meshmark"
    """The results store: a folder, gs://BUCKET/PATH or s3://BUCKET/PATH."""
    cloud: Cloud = Field(default_factory=Cloud)
    engine: EngineSection = Field(default_factory=EngineSection)
    hardware: HardwareSection = Field(default_factory=HardwareSection)
    target: Annotated[AnyTarget, Field(discriminator="kind")] = Field(default_factory=LocalTarget)
    image: ImageSection = Field(default_factory=ImageSection)
    env: dict[VariableName, ProcessText] = Field(default_factory=dict)
    """Variables for every host. They are stored with the result."""
    env_file: str | None = None
    """A file of NAME=VALUE lines, read into `env` when the spec is loaded. `env` itself wins."""
    secrets: dict[VariableName, SecretReference] = Field(default_factory=dict)
    """Variables for every host whose values are looked up at launch, and never stored."""
    not_secret: Annotated[tuple[str, ...], OneOrMany] | None = None
    """Keys whose values look like credentials and are none, such as env.HUB_SECRET."""
    workload: Annotated[BuiltinWorkload | CommandWorkload, Field(discriminator="kind")] = Field(
        default_factory=HelloWorkload
    )
    limits: Limits = Field(default_factory=Limits)
    gate: Gate = Field(default_factory=Gate)
    alerts: Alerts = Field(default_factory=Alerts)
    faults: tuple[Fault, ...] = ()
    """Drills: faults that the built-in trainer inflicts on itself. Such a run stays out of the baseline."""

    @cached_property
    def machines(self) -> Hardware:
        """The `hardware` section with everything derived from its name."""
        return resolve_hardware(self.hardware)

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        hosts = self.machines.total_hosts
        self.target.check_against(self)
        self.image.check_against(self)
        self.workload.check_against(self)
        for index, fault in enumerate(self.faults):
            if fault.host >= hosts:
                raise ValueError(f"faults.{index}.host is {fault.host}, but the hosts are 0 to {hosts - 1}")
            if (self.workload.kind, fault.kind) == ("probe", "slow"):
                continue
            if self.workload.kind != "llm":
                raise ValueError(
                    f"faults need workload.kind llm, whose trainer inflicts them, not {self.workload.kind}"
                )
            if fault.step > (self.workload.steps or 0):
                raise ValueError(f"faults.{index}.step is {fault.step}, but workload.steps is {self.workload.steps}")
        if both := sorted(self.env.keys() & self.secrets.keys()):
            raise ValueError(f"{both[0]} is in both env and secrets. Keep one of them")
        return self
