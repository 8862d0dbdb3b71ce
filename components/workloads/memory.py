"""How much memory a training step needs on each device, by arithmetic alone."""

from dataclasses import dataclass

from components.hardware.resolve import Hardware
from trainer.config import Training


@dataclass(frozen=True, kw_only=True)
class Memory:
    """Bytes on one device."""

    state: int  # Weights and Adam's moments. Exact.
    gradients: int
    activations: int  # Kept from the forward pass for the backward pass.
    working: int  # One layer's, or the loss's, temporary values and gathered weights.

    @property
    def total(self) -> int:
        return self.state + self.gradients + self.activations + self.working


def estimate_memory(training: Training, machines: Hardware) -> Memory:
    held = training.model.parameters // (training.mesh.fsdp * training.mesh.tensor)
    return Memory(state=12 * held, gradients=4 * held, activations=0, working=0)
