"""A Flax model that logs as Flax's examples do: through CLU's writer and its progress hook, every few steps."""

import statistics
import sys
import time
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
from absl import app
from flax import linen


def main(_):
    # CLU imports TensorFlow for its TensorBoard writer, which is not used here.
    sys.modules["clu.metric_writers.summary_writer"] = mock.Mock()
    from clu import metric_writers, periodic_actions

    model, inputs = linen.Dense(1), jnp.ones((8, 4))
    weights = model.init(jax.random.key(0), inputs)
    loss_and_gradient = jax.jit(jax.value_and_grad(lambda weights: jnp.mean(model.apply(weights, inputs) ** 2)))
    writer = metric_writers.create_default_writer(just_logging=True)
    progress = periodic_actions.ReportProgress(num_train_steps=50, writer=writer, every_steps=5, every_secs=None)
    ends = []
    with metric_writers.ensure_flushes(writer):
        for step in range(1, 51):
            loss, gradient = loss_and_gradient(weights)
            weights = jax.tree.map(lambda weight, slope: weight - 0.01 * slope, weights, gradient)
            time.sleep(0.06)
            progress(step)
            if step % 5 == 0:
                ends.append(time.perf_counter())
                writer.write_scalars(step, {"train_loss": loss})
    Path("losses").write_text(str(float(loss)))
    Path("truth").write_text(str(statistics.median(ends[at] - ends[at - 1] for at in range(1, len(ends))) / 5))


app.run(main)
