"""The spec's `workload` section for kind `command`: the user's own program."""

import re
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from components.spec.base import AnyCase, Count, ProcessText, Section

_GROUPS = "the named groups (?P<step>...) and (?P<step_time_s>...)"


class CommandWorkload(Section):
    kind: Literal["command"] = "command"
    """Any program, on every host."""
    command: ProcessText | tuple[ProcessText, ...]
    """A list of arguments, which arrive as they are; or text for `/bin/sh`."""
    parser: Annotated[Literal["json", "maxtext", "axlearn", "regex", "none"], AnyCase] = "none"
    """How the log becomes step records. With `none`, only exit codes count."""
    pattern: str | None = None
    """For parser `regex`: an expression with the named groups `step`, `step_time_s` and optionally `loss`."""
    steps: Count | None = None
    """How many steps the program must reach. Exiting 0 short of that is `invalid`."""
    stop_at_steps: bool = False
    """Whether meshmark ends the hosts once they have reached `steps`, for a program that would train on."""
    warmup_steps: Annotated[int, Field(ge=0)] | None = None
    """How many step records after each start are left out of the step time. By default 3 for `maxtext`, else 1."""
    reporting: Annotated[Literal["all", "host-0"], AnyCase] = "all"
    """Which hosts print their steps."""
    tokens_per_step: Annotated[float, Field(gt=0)] | None = None
    """Over all hosts. It gives `tokens_per_s`."""
    flops_per_step: Annotated[float, Field(gt=0)] | None = None
    """Over all hosts. It gives `tflops_per_device` and `mfu`."""

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if not (self.command.strip() if isinstance(self.command, str) else self.command and self.command[0]):
            raise ValueError("workload.command is empty. Give a list of arguments, or shell text")
        if self.pattern is not None and self.parser != "regex":
            raise ValueError(f"workload.parser is {self.parser}, which reads no workload.pattern. Set `parser: regex`")
        if self.parser == "none" and self.steps:
            raise ValueError("workload.steps cannot be checked with workload.parser none. Name a parser")
        if self.stop_at_steps and not self.steps:
            raise ValueError("workload.stop_at_steps needs workload.steps")
        if self.parser == "regex" and self.pattern is None:
            raise ValueError(f"workload.parser regex needs a workload.pattern, with {_GROUPS}")
        try:
            groups = re.compile(self.pattern).groupindex if self.pattern is not None else None
        except re.error as error:
            group = re.search(r"\(\?<(\w+)>", self.pattern or "")
            fix = f". Python names a group with a P: write (?P<{group[1]}>...)" if group else ""
            raise ValueError(f"workload.pattern is not a regular expression: {error}{fix}") from None
        if groups is not None and not {"step", "step_time_s"} <= groups.keys():
            raise ValueError(f"workload.pattern needs {_GROUPS}")
        return self
