import os
from unittest import mock

import jax
import pytest

from tests.trainer.hosts import QUICK_COMPILER

jax.config.update("jax_num_cpu_devices", 8)


@pytest.fixture(scope="session", autouse=True)
def _quick_compiler():
    """XLA reads its flags once, and other tests' processes must not inherit them."""
    with mock.patch.dict(os.environ, XLA_FLAGS=QUICK_COMPILER):
        jax.jit(lambda: 0)()
