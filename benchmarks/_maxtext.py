"""Installing MaxText, and its command line for the reference shape."""

import os
import subprocess
import sys
from pathlib import Path

_REQUIREMENTS = """
maxtext==0.2.5 jax==0.11.1 jaxlib==0.11.1 flax==0.12.9 optax orbax-checkpoint omegaconf pydantic aqtp qwix tokamax grain
ml-collections jaxtyping pathwaysutils tensorboardx drjax chex jinja2 huggingface-hub transformers pillow tiktoken
sentencepiece sympy
"""
_REFERENCE_SHAPE = """
run_name=b hardware=cpu dataset_type=synthetic enable_checkpointing=false enable_tensorboard=false enable_dropout=false
decoder_block=llama2 base_num_decoder_layers=4 base_emb_dim=256 base_num_query_heads=4 base_num_kv_heads=4 head_dim=64
base_mlp_dim=1024 vocab_size=4096 max_target_length=256 per_device_batch_size=8 dtype=float32 weight_dtype=float32
opt_type=adamw attention=dot_product steps=1000
"""
_TUNING = "scan_layers=false fused_qkv=true fused_mlp=true remat_policy=none"
_TUNING_ENV = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "4000000000", "MALLOC_ARENA_MAX": "1"}
_OFFLINE = {
    "JAX_PLATFORMS": "cpu",
    "NO_GCE_CHECK": "true",
    "TPU_SKIP_MDS_QUERY": "1",
    "DECOUPLE_GCLOUD": "TRUE",
    "HF_HUB_OFFLINE": "1",
}


def install() -> Path:
    """MaxText's own environment (1.2 GB, Python 3.12), made on first use."""
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    venv = Path(os.environ.get("MAXTEXT_VENV", cache / "meshmark" / "maxtext-0.2.5"))
    if not (venv / ".ready").exists():
        uv = Path(sys.executable).with_name("uv")
        python = str(next(Path.home().glob(".pyenv/versions/3.12*/bin/python"), "3.12"))
        subprocess.run([uv, "venv", "--quiet", "--allow-existing", "--python", python, venv], check=True)
        options = ["--quiet", "--compile-bytecode", "--python", str(venv)]
        subprocess.run([uv, "pip", "install", *options, *_REQUIREMENTS.split()], check=True)
        (venv / ".ready").touch()
    return venv


def command(venv: Path, folder: Path, *, tuned: bool, hosts: int, host: int) -> tuple[list[str], dict[str, str]]:
    base = next(venv.glob("lib/*/site-packages/maxtext/configs/base.yml"))
    argv = [str(venv / "bin" / "python"), "-m", "maxtext.trainers.pre_train.train", str(base)]
    argv += [*_REFERENCE_SHAPE.split(), *(_TUNING.split() if tuned else ())]
    argv += [f"base_output_directory={folder}", f"jax_cache_dir={folder}/cache"]
    argv += [f"skip_jax_distributed_system={str(hosts == 1).lower()}"]
    env = _OFFLINE | (_TUNING_ENV if tuned else {})
    if hosts > 1:
        env |= {"JAX_COORDINATOR_ADDRESS": "127.0.0.1", "JOB_INDEX": "0", "JOB_COMPLETION_INDEX": str(host)}
        env |= {"PROCESSES_IN_JOB": str(hosts), "JAX_PROCESS_COUNT": str(hosts)}
    return argv, env
