"""The model's weights: one table of their shapes and how they are split, and their first values."""

import math
import zlib
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec as P

from trainer.config import Model
from trainer.llm.mesh import FSDP, TENSOR

Weights = dict[str, jax.Array]

# Every other weight belongs to the layers, and has them as its first dimension.
OUTER = ("embedding", "final_norm", "head")


class Weight(NamedTuple):
    shape: tuple[int, ...]
    split: P
    deviation: float | None  # Of its first values. None for a norm's scale, which starts at 1 and does not decay.


def weight_table(model: Model) -> dict[str, Weight]:
    layers, width, mlp = model.layers, model.width, model.mlp_width
    queries, keys = model.heads * model.head_size, model.kv_heads * model.head_size
    columns, rows = P(None, FSDP, TENSOR), P(None, TENSOR, FSDP)
    inward = min(0.02, width**-0.5)
    outward = inward / math.sqrt(2 * layers)  # As in GPT-2: the residual stream's variance does not grow with depth.
    return {
        "embedding": Weight((model.vocab, width), P(TENSOR, FSDP), 0.02),
        "attention_norm": Weight((layers, width), P(), None),
        "query": Weight((layers, width, queries), columns, inward),
        "key": Weight((layers, width, keys), columns, inward),
        "value": Weight((layers, width, keys), columns, inward),
        "out": Weight((layers, queries, width), rows, outward),
        "mlp_norm": Weight((layers, width), P(), None),
        "gate": Weight((layers, width, mlp), columns, inward),
        "up": Weight((layers, width, mlp), columns, inward),
        "down": Weight((layers, mlp, width), rows, outward),
        "final_norm": Weight((width,), P(), None),
        "head": Weight((width, model.vocab), P(FSDP, TENSOR), inward),
    }


def initial_weights(model: Model, seed: int) -> Weights:
    """Each value depends only on the seed and its place, so that under `jit` a device computes just its own."""
    return {
        name: jnp.ones(shape, jnp.float32)
        if deviation is None
        else _uniform(shape, zlib.crc32(name.encode(), seed)) * (deviation * math.sqrt(12))
        for name, (shape, _, deviation) in weight_table(model).items()
    }


def _uniform(shape: tuple[int, ...], salt: int) -> jax.Array:
    """From -0.5 to 0.5, by MurmurHash3's finaliser. jax.random would take longer to compile than the step itself."""
    bits = jnp.asarray(salt, jnp.uint32)
    for size in shape:
        bits = bits[..., None] + jax.lax.iota(jnp.uint32, size) * jnp.uint32(0x9E3779B9)
        bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B)
        bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
        bits = bits ^ (bits >> 16)
    return (bits >> 8).astype(jnp.float32) * 2.0**-24 - 0.5
