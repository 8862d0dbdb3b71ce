"""Values for the shell to offer. Typer keeps those that start with what was typed. Nothing here uses the network."""

import os
from contextlib import suppress
from pathlib import Path

import typer

from components.core.blobs.base import is_remote
from components.core.blobs.store import open_blobs
from components.core.errors import MeshmarkError
from components.spec import schema
from components.spec.load import SITE_FILE, SPEC_SUFFIXES, presets, site_results
from components.spec.model import Spec
from pipelines.engines.registry import ENGINES


def engines() -> list[str]:
    return list(ENGINES)


def preset_names() -> list[str]:
    return list(presets())


def specs(incomplete: str) -> list[str]:
    folder, files = incomplete[: incomplete.rfind("/") + 1], []
    with suppress(OSError, RuntimeError):
        files = sorted(path.name for path in Path(folder).expanduser().iterdir() if path.suffix in SPEC_SUFFIXES)
    return [*preset_names(), *(folder + name for name in files if name != SITE_FILE)]


def spec_keys(ctx: typer.Context, incomplete: str) -> list[str]:
    # Bash makes three words of KEY=VALUE, so a value arrives as if it were the start of a key.
    if any(isinstance(words, list | tuple) and words and words[-1] == "=" for words in ctx.params.values()):
        return []
    keys = dict.fromkeys(schema.all_keys(Spec))
    sections = {key.rpartition(".")[0] for key in keys}
    found = [f"{key}=" for key in keys if key not in sections and key.startswith(incomplete)]
    # Bash puts a space after a lone match. With a second one it stops at the `=`.
    return [*found, f"{found[0]}VALUE"] if len(found) == 1 and "COMP_WORDS" in os.environ else found


def benchmarks(ctx: typer.Context) -> list[str]:
    return _in_local_store(ctx, "history")


def runs(ctx: typer.Context) -> list[str]:
    return ["latest", *benchmarks(ctx), *_in_local_store(ctx, "runs")]


def _in_local_store(ctx: typer.Context, folder: str) -> list[str]:
    with suppress(MeshmarkError):
        if not is_remote(location := ctx.params.get("results") or site_results()):
            return open_blobs(location).children(folder)
    return []
