"""The spec's `workload` section, for the kinds that the built-in trainer runs."""

import dataclasses
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import AfterValidator, Field

from components.spec.base import AnyCase, Count, Duration, OneOrMany, ProcessText, Section
from trainer.config import Dtype, Model, Remat

if TYPE_CHECKING:
    from components.spec.model import Spec

_LLAMA_3 = {"kv_heads": 8, "vocab": 128_256, "rope_theta": 500_000.0}
MODELS = {
    "tiny": Model(layers=2, width=128, heads=4, kv_heads=2, head_size=32, mlp_width=384, vocab=256),
    "1b": Model(layers=20, width=2048, heads=16, kv_heads=8, head_size=128, mlp_width=5632, vocab=32_000),
    "7b": Model(layers=32, width=4096, heads=32, kv_heads=32, head_size=128, mlp_width=11_008, vocab=32_000),
    "8b": Model(layers=32, width=4096, heads=32, head_size=128, mlp_width=14_336, **_LLAMA_3),  # type: ignore[arg-type]
    "70b": Model(layers=80, width=8192, heads=64, head_size=128, mlp_width=28_672, **_LLAMA_3),  # type: ignore[arg-type]
}


def _location(text: str) -> str:
    if not text.strip():
        raise ValueError("expected a path or a URI, not empty text")
    return text


Location = Annotated[ProcessText, AfterValidator(_location)]
Size = Annotated[int, Field(ge=1, le=1 << 24)]


class ModelSection(Section):
    preset: Annotated[Literal["tiny", "1b", "7b", "8b", "70b"], AnyCase] = "tiny"
    """The shape to start from: `7b` is Llama 2, and `8b` and `70b` are Llama 3. The other keys override it."""
    layers: Annotated[int, Field(ge=1, le=4096)] | None = None
    """Decoder layers."""
    width: Size | None = None
    """The size of the residual stream."""
    heads: Size | None = None
    """Query heads."""
    kv_heads: Size | None = None
    """Key and value heads. By default the preset's, or `heads` if that is given and the preset's do not divide it."""
    head_size: Size | None = None
    """The size of one head. It must be even."""
    mlp_width: Size | None = None
    """The hidden size of the SwiGLU block."""
    vocab: Annotated[int, Field(ge=2, le=1 << 24)] | None = None
    """The number of tokens: at least 256 for text read as bytes, and at least the tokenizer's."""

    def resolved(self) -> Model:
        given = {key: value for key, value in vars(self).items() if key != "preset" and value is not None}
        model = dataclasses.replace(MODELS[self.preset], **given)
        if self.kv_heads is None and model.heads % model.kv_heads:
            return dataclasses.replace(model, kv_heads=model.heads)
        return model


class MeshSection(Section):
    data: Count | None = None
    """Copies of the model in each slice. Slices are always copies of each other. By default, the devices left over."""
    fsdp: Count | None = None
    """Over how many devices the weights and the optimiser are split, while each device works on its own sequences."""
    tensor: Count = 1
    """Over how many devices each matmul is split."""


class HelloWorkload(Section):
    kind: Literal["hello"] = "hello"
    """An all-reduce of ones over every device."""


class ProbeWorkload(Section):
    kind: Literal["probe"] = "probe"
    """Each host's matmul rate and memory bandwidth, and the bandwidth of collectives across all of them."""
    message_bytes: Annotated[tuple[Annotated[int, Field(ge=4, le=1 << 32)], ...], OneOrMany] = ()
    """The sizes for collectives. By default 64 KiB to 16 MiB on CPUs, and 1 MiB to 1 GiB on accelerators."""
    duration: Duration = 0.5
    """How long each measurement is repeated for."""


class LlmWorkload(Section):
    kind: Literal["llm"] = "llm"
    """Training a Llama-style decoder."""
    model: ModelSection = Field(default_factory=ModelSection)
    mesh: MeshSection = Field(default_factory=MeshSection)
    data: Annotated[tuple[Location, ...], OneOrMany, Field(min_length=1)] = ("synthetic",)
    """Files, folders, globs or bucket URIs; or `synthetic`; or `pydoc`, the English text that comes with Python."""
    tokenizer: Location | None = None
    """A Hugging Face model's name, or a tokenizer.json. By default text is read as bytes."""
    held_out_batches: Annotated[int, Field(ge=0)] | None = None
    """Batches behind `held_out_loss`, from data that training never sees. By default 2, and 0 for synthetic data."""
    steps: Annotated[int, Field(ge=1, le=1 << 30)] = 30
    """How many steps to train."""
    warmup_steps: Annotated[int, Field(ge=0)] = 2
    """How many steps after each start are left out of the step time."""
    batch_per_device: Size = 4
    """Sequences in a step, for each device."""
    sequence_length: Size = 256
    """Tokens in a sequence."""
    accumulation: Count | None = None
    """Into how many passes a step's batch is split, to save memory. By default 1, or on CPUs what suits the cache."""
    dtype: Annotated[Literal["auto"] | Dtype, AnyCase] = "auto"
    """The type of matmuls. `auto`: float32 on CPUs, else bfloat16, or float16 on a GPU without it."""
    attention: Annotated[Literal["auto", "xla", "cudnn", "splash"], AnyCase] = "auto"
    """`auto` takes cuDNN on GPUs and splash on TPUs where they support the shape, and otherwise XLA."""
    remat: Annotated[Literal["auto"] | Remat, AnyCase] = "auto"
    """What a layer keeps for the backward pass, from all (`none`) to nothing (`full`). `auto`: the most that fits."""
    scan_layers: bool | None = None
    """Whether to compile one layer and loop over it. By default yes, except for a few layers on CPUs."""
    learning_rate: Annotated[float, Field(gt=0)] | None = None
    """The peak of the schedule. By default it falls with the model's width, from 3e-3 to 1.5e-4."""
    seed: Annotated[int, Field(ge=0, lt=1 << 31)] = 0
    """Decides the initial weights and every batch."""
    checkpoint_every: Annotated[int, Field(ge=0)] = 0
    """Steps between checkpoints. With 0, only a preemption saves one."""
    checkpoint_dir: Location | None = None
    """A folder or bucket URI that all hosts share. A run resumes from what it finds there, and leaves its own."""
    keep_checkpoints: bool = False
    """Whether a run that finished keeps the checkpoints in its own folder, with one of its last step."""
    profile_steps: Annotated[tuple[Count, ...], OneOrMany] = ()
    """Steps that host 0 traces for XProf, into the run's output folder."""
    compilation_cache: Location | None = None
    """A folder or bucket URI that keeps compiled programs between runs. With gs:// results, restarts share one."""
    probe_first: bool = False
    """Whether to run a short hardware probe before training."""

    def check_against(self, spec: "Spec") -> None:
        from components.workloads.layout import resolve_training

        resolve_training(self, spec.machines)


BuiltinWorkload = HelloWorkload | LlmWorkload | ProbeWorkload
