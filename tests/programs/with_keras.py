"""`fit` with validation, then `evaluate`. A callback paces the batches, and notes when each ends."""

import itertools
import statistics
import time
from pathlib import Path

import keras
import numpy as np

ends = []


class Pace(keras.callbacks.Callback):
    def on_train_batch_begin(self, batch, logs=None):
        time.sleep(0.08)
        ends.append(time.perf_counter())


keras.utils.set_random_seed(0)
inputs = np.random.default_rng(0).normal(size=(200, 4)).astype("float32")
model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
model.compile(optimizer="sgd", loss="mse")
history = model.fit(inputs, inputs[:, :1], batch_size=8, epochs=2, validation_split=0.2, callbacks=[Pace()])
model.evaluate(inputs, inputs[:, :1], batch_size=8)
Path("losses").write_text(str(history.history))
assert keras.backend.backend() == "jax"
Path("truth").write_text(str(statistics.median(later - earlier for earlier, later in itertools.pairwise(ends))))
