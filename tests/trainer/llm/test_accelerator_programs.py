"""The step as JAX hands it to the GPU and TPU compilers. Lowering needs neither device."""

import dataclasses
import re

import jax
import numpy as np
import pytest

from tests.trainer.small import MODEL, small
from trainer.config import MeshShape
from trainer.llm.attention import KERNELS
from trainer.llm.mesh import make_mesh
from trainer.llm.step import Programs


def lowered(platform, attention, remat):
    model, mesh = dataclasses.replace(MODEL, head_size=128), MeshShape(fsdp=2, tensor=2)
    training = small(model=model, mesh=mesh, sequence_length=128, dtype="bfloat16", remat=remat)
    programs = Programs(training, make_mesh(mesh, jax.devices()[:4]), KERNELS[attention])
    traced = jax.jit(programs.loss_and_gradients).trace(programs.state.weights, programs.tokens, np.float32(1))
    return traced.lower(lowering_platforms=(platform,)).as_text()


each_policy = pytest.mark.parametrize(("remat", "forward_passes"), [("dots", 1), ("attention", 1), ("full", 2)])


@each_policy
def test_cudnn_attention_is_causal_and_runs_again_only_under_full_remat(remat, forward_passes, monkeypatch):
    monkeypatch.setattr("jax._src.cudnn.fused_attention_stablehlo.check_cudnn_version", lambda: 91200)
    text = lowered("cuda", "cudnn", remat)

    calls = re.findall(r'custom_call @"?(__cudnn\$\w+).*mask_type\W+(?:22\W+)*(?:22)?([A-Z_]+)', text)
    forward, backward = ("__cudnn$fmhaSoftmax", "CAUSAL"), ("__cudnn$fmhaSoftmaxBackward", "CAUSAL")
    assert sorted(calls) == [forward] * forward_passes + [backward]


@each_policy
def test_splash_attention_runs_again_only_under_full_remat(remat, forward_passes):
    kernels = re.findall(r'kernel_name = "splash_mha_([a-z]+)', lowered("tpu", "splash", remat))

    assert sorted(kernels) == ["dkv", "dq"] + ["fwd"] * forward_passes
