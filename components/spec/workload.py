"""The spec's `workload` section, for the kinds that the built-in trainer runs."""

from typing import Annotated, Literal

from pydantic import Field

from components.spec.base import Count, Section


class HelloWorkload(Section):
    kind: Literal["hello"] = "hello"
    """An all-reduce of ones over every device."""


class LlmWorkload(Section):
    kind: Literal["llm"] = "llm"
    """Training a Llama-style decoder."""
    steps: Count = 30
    """How many steps to train."""
    warmup_steps: Annotated[int, Field(ge=0)] = 2
    """How many steps after each start are left out of the step time."""
    keep_checkpoints: bool = False
    """Whether a run that finished keeps its checkpoints."""


BuiltinWorkload = HelloWorkload | LlmWorkload
