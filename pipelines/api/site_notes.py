"""Telling the user what the site file does, where it would otherwise act or fail unseen."""

import re
from collections.abc import Sequence
from contextlib import suppress

from components.core.blobs.base import absolute
from components.core.errors import MeshmarkError
from components.core.text import near_match
from components.spec.load import SITE_FILE, site_layer, site_results
from components.spec.model import Spec


def unknown_site_keys() -> list[str]:
    """Warnings for the commands that read only `results`, and so never refuse a misspelt key."""
    return [
        f"{SITE_FILE} has {key}, which is not a key and is ignored here.{near_match(key, Spec.model_fields)}"
        for key in site_layer()
        if key not in Spec.model_fields
    ]


def with_store_origin(problem: str, store: str = "") -> str:
    """A problem with a store, and where the store's address is from if the site file gives it.

    `store` is that address, for a problem that may not name it.
    """
    with suppress(MeshmarkError):
        address = re.escape(absolute(site_results()))
        if "results" in site_layer() and re.search(rf"{address}(/|[.:]?(\s|$))", store or problem):
            return (
                f"{problem} The store's address is in {SITE_FILE}. To use a local one, add results=.meshmark after a "
                "spec, or --results .meshmark to a command that reads runs."
            )
    return problem


def new_defaults(words: Sequence[str]) -> str:
    """What setup's KEY=VALUE words mean for other specs."""
    keys = ("results=", "target.kind=", "cloud.project=")
    shown = [word for word in words if word.startswith(keys) and not word.endswith("=null")]
    return (
        f"Every spec that is run from this folder now has these defaults, unless it sets its own: {' '.join(shown)}\n"
        "`meshmark site` shows them all. To run on this machine all the same, add target.kind=local "
        "results=.meshmark, and read such runs with --results .meshmark."
    )
