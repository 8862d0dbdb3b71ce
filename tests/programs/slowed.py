"""A JAX program that the variables, or the files, LOADING_MS and PRODUCTS slow down. SLOW_HOST alone loads."""

import json
import os
import time
from pathlib import Path

import jax
import jax.numpy as jnp


def setting(name, default):
    return int(Path(name).read_text() if Path(name).exists() else os.environ.get(name, default))


def read_shard(milliseconds):
    time.sleep(milliseconds / 1000)


@jax.jit
def update(weights):
    for _ in range(setting("PRODUCTS", 1)):
        weights = jnp.tanh(weights @ weights)
    return weights


if is_gang := os.environ["JAX_NUM_PROCESSES"] != "1":
    from jax.experimental.multihost_utils import process_allgather

    jax.distributed.initialize()
loading_ms = setting("LOADING_MS", 0) * (jax.process_index() == setting("SLOW_HOST", 0))
weights = jnp.ones((300, 300))
for step in range(1, 17):
    time.sleep(0.02)
    read_shard(loading_ms)
    weights = update(weights).block_until_ready()
    if is_gang:
        process_allgather(weights[0])
    print(json.dumps({"step": step}))
