"""Needs `pip install torch transformers`."""

import jax
import numpy as np
import pytest

from tests.trainer.llm.test_model import TOKENS, WEIGHTS, programs
from tests.trainer.small import MODEL

pytestmark = pytest.mark.optin

IN_A_LAYER = {
    "attention_norm": "input_layernorm",
    "query": "self_attn.q_proj",
    "key": "self_attn.k_proj",
    "value": "self_attn.v_proj",
    "out": "self_attn.o_proj",
    "mlp_norm": "post_attention_layernorm",
    "gate": "mlp.gate_proj",
    "up": "mlp.up_proj",
    "down": "mlp.down_proj",
}


def test_logits_match_hugging_face_llama():
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    config = transformers.LlamaConfig(
        vocab_size=MODEL.vocab,
        hidden_size=MODEL.width,
        intermediate_size=MODEL.mlp_width,
        num_hidden_layers=MODEL.layers,
        num_attention_heads=MODEL.heads,
        num_key_value_heads=MODEL.kv_heads,
        head_dim=MODEL.head_size,
        rms_norm_eps=MODEL.norm_epsilon,
    )
    arrays = {"model.embed_tokens": WEIGHTS["embedding"], "model.norm": WEIGHTS["final_norm"]}
    arrays["lm_head"] = WEIGHTS["head"].T
    for ours, theirs in IN_A_LAYER.items():
        arrays |= {f"model.layers.{layer}.{theirs}": array.T for layer, array in enumerate(WEIGHTS[ours])}
    llama = transformers.LlamaForCausalLM(config)
    llama.load_state_dict({f"{name}.weight": torch.tensor(array) for name, array in arrays.items()})

    expected = llama(torch.tensor(TOKENS[:, :-1]).long()).logits.detach().numpy()
    np.testing.assert_allclose(jax.jit(programs().logits)(WEIGHTS, TOKENS[:, :-1]), expected, atol=1e-4)
