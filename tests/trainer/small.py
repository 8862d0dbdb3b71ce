"""A model small enough to compile in a second, whose sizes all differ so that a swapped axis shows."""

import dataclasses

from trainer.config import Model, Training

MODEL = Model(layers=2, width=24, heads=4, kv_heads=2, head_size=8, mlp_width=40, vocab=256)


def small(**changes):
    training = Training(model=MODEL, steps=8, batch=8, sequence_length=12, scan_layers=True, learning_rate=1e-2)
    return dataclasses.replace(training, **changes)
