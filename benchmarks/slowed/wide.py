"""A perceptron that is wide enough to keep a GPU busy."""

import json
import time

import jax
import jax.numpy as jnp

WIDTH, DTYPE = 4096, "bfloat16"


def layer(x, weights):
    return jnp.tanh(x @ weights)


def loss_of(params, x):
    for weights in params:
        x = layer(x, weights)
    return jnp.mean(x.astype(float) ** 2)


def update(params, x):
    loss, grads = jax.value_and_grad(loss_of)(params, x)
    return [weights - 0.01 * grad for weights, grad in zip(params, grads, strict=True)], loss


step = jax.jit(update, donate_argnums=0)
batch = jnp.sin(jnp.arange(2 * WIDTH * WIDTH, dtype=float)).astype(DTYPE).reshape(-1, WIDTH)
params = [batch[:WIDTH] / 64 for _ in range(8)]
for number in range(1, 61):
    began = time.perf_counter()
    params, loss = step(params, batch)
    loss = float(loss)
    print(json.dumps({"step": number, "loss": loss, "step_time_s": time.perf_counter() - began}))
