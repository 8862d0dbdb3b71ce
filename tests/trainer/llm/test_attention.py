import dataclasses
import functools
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from tests.trainer.small import MODEL, small
from trainer.llm.attention import choose_attention, splash_attention, xla_attention


def assert_same_values_and_gradients(kernel, reference, length, size):
    random = np.random.default_rng(0)
    arrays = [random.normal(0, 0.5, (2, length, heads, size)).astype("f4") for heads in (4, 4, 2, 2)]

    def both_ways(attend, by_context, *inputs):
        context, backward = jax.vjp(attend, *inputs)
        return context, *backward(by_context)

    found, expected = (jax.jit(both_ways, static_argnums=0)(attend, *arrays) for attend in (kernel, reference))
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-4), found, expected)


@pytest.mark.parametrize("length", [1, 100, 600])
def test_the_xla_form_matches_jax_also_in_uneven_blocks(length):
    reference = functools.partial(jax.nn.dot_product_attention, scale=1.0, is_causal=True)
    assert_same_values_and_gradients(xla_attention, reference, length, size=8)


@pytest.mark.parametrize(("length", "size"), [(384, 128), (128, 64)])
def test_splash_matches_the_xla_form_in_the_interpreter(length, size):
    assert_same_values_and_gradients(functools.partial(splash_attention, interpret=True), xla_attention, length, size)


@pytest.mark.parametrize(
    ("platform", "capability", "dtype", "length", "expected"),
    [
        ("cpu", None, "float32", 256, "xla"),
        ("tpu", None, "bfloat16", 256, "splash"),
        ("tpu", None, "bfloat16", 200, "xla"),
        ("gpu", "9.0", "bfloat16", 256, "cudnn"),
        ("gpu", "10.0", "bfloat16", 256, "cudnn"),
        ("gpu", "9.0", "float32", 256, "xla"),
        ("gpu", "7.5", "float16", 256, "xla"),
    ],
)
def test_auto_takes_the_kernel_that_the_device_and_shape_allow(platform, capability, dtype, length, expected):
    training = small(model=dataclasses.replace(MODEL, head_size=128), dtype=dtype, sequence_length=length)
    assert choose_attention(training, SimpleNamespace(platform=platform, compute_capability=capability)) == expected
