"""Causal attention on one device, in three forms.

Each takes queries as [batch, sequence, heads, size], already scaled, and keys and values with fewer heads or as many.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name

from trainer.config import Attention, Training, query_block

Kernel = Callable[[jax.Array, jax.Array, jax.Array], jax.Array]

CONTEXT = "context"  # What a remat policy saves in order not to run attention again.


def choose_attention(training: Training, device: Any) -> Attention:
    modern = device.platform == "gpu" and float(device.compute_capability) >= 8
    return training.attention_on(device.platform, is_ampere_or_later=modern)


def xla_attention(queries: jax.Array, keys: jax.Array, values: jax.Array) -> jax.Array:
    """A long sequence goes in blocks of queries, which skip the keys after them and keep no scores."""
    batch, length, heads, size = queries.shape
    queries = queries.reshape(batch, length, keys.shape[2], -1, size).transpose(0, 2, 3, 1, 4)
    keys, values = keys.transpose(0, 2, 1, 3), values.transpose(0, 2, 1, 3)
    block = query_block(length)
    attend = _attend_to_past if length <= block else jax.checkpoint(_attend_to_past)
    blocks = [
        attend(queries[:, :, :, end - block : end], keys[:, :, :end], values[:, :, :end])
        for end in range(block, length + block, block)
    ]
    context = jnp.concatenate(blocks, axis=3).transpose(0, 3, 1, 2, 4).reshape(batch, length, heads, size)
    named: jax.Array = checkpoint_name(context, CONTEXT)
    return named


def _attend_to_past(queries: jax.Array, keys: jax.Array, values: jax.Array) -> jax.Array:
    """The queries, [batch, kv heads, group, rows, size], belong to the last of the keys' positions."""
    batch, kv_heads, group, rows, size = queries.shape
    length = keys.shape[2]
    queries = queries.reshape(batch, kv_heads, group * rows, size)
    scores = jnp.einsum("bhqd,bhkd->bhqk", queries, keys, preferred_element_type=jnp.float32)
    visible = jnp.arange(length) <= (jnp.arange(group * rows) % rows + length - rows)[:, None]
    scores += jnp.where(visible, 0.0, -1e30)
    # Dividing after the second matmul, not before it, saves passes over the scores in both directions.
    weights = jnp.exp(scores - jax.lax.stop_gradient(scores).max(axis=-1, keepdims=True))
    context = jnp.einsum("bhqk,bhkd->bhqd", weights.astype(values.dtype), values, preferred_element_type=jnp.float32)
    context /= weights.sum(axis=-1, keepdims=True)
    return context.astype(values.dtype).reshape(batch, kv_heads, group, rows, size)


def cudnn_attention(queries: jax.Array, keys: jax.Array, values: jax.Array) -> jax.Array:
    return jax.nn.dot_product_attention(queries, keys, values, scale=1.0, is_causal=True, implementation="cudnn")


def splash_attention(queries: jax.Array, keys: jax.Array, values: jax.Array, *, interpret: bool = False) -> jax.Array:
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    _, length, heads, _ = queries.shape
    block = math.gcd(length, 1024)
    inner = min(block, 512)
    kernel = splash.make_splash_mha(
        splash.MultiHeadMask([splash.CausalMask((length, length))] * heads),
        block_sizes=splash.BlockSizes(
            block_q=block,
            block_kv=block,
            block_kv_compute=inner,
            block_q_dkv=block,
            block_kv_dkv=block,
            block_kv_dkv_compute=inner,
            block_q_dq=block,
            block_kv_dq=block,
        ),
        head_shards=1,
        q_seq_shards=1,
        residual_checkpoint_name=CONTEXT,
        interpret=interpret,
    )
    heads_first = functools.partial(jnp.swapaxes, axis1=1, axis2=2)
    return heads_first(jax.vmap(kernel)(heads_first(queries), heads_first(keys), heads_first(values)))


KERNELS: dict[Attention, Kernel] = {"xla": xla_attention, "cudnn": cudnn_attention, "splash": splash_attention}
