"""Preparing a site: the setup script, the site file and an S3 bucket."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from components.core.blobs.bucket import Bucket
from components.core.errors import BadInputError, UnavailableError
from components.core.text import Warn
from components.spec.load import SITE_FILE, read_site
from pipelines.api.site_notes import new_defaults
from pipelines.setup.layout import Layout
from pipelines.setup.remarks import left_to_the_user
from pipelines.setup.script import setup_script, teardown_script
from pipelines.setup.site_file import shown_site, site_with, write_site


@dataclass(frozen=True, kw_only=True)
class Setup:
    engine: str
    script: str
    site: str  # The site file's text.
    applied: bool
    warnings: list[str]


def set_up(
    layout: Layout, say: Callable[[str], None], warn: Warn, *, teardown: bool, apply: bool, dry_run: bool
) -> Setup:
    script, site = (teardown_script if teardown else setup_script)(layout), site_with(layout.site_words)
    warnings = [] if teardown else list(left_to_the_user(layout))
    for warning in warnings:
        warn(warning)
    before, applied = read_site(), apply and not dry_run
    if applied:
        _run(script)  # It writes the site file at its end, so that one that works outlives a call that does not.
    elif not (teardown or dry_run):
        _write_site(site, warn)
    if read_site() != before:
        say(f"Wrote {SITE_FILE}. {new_defaults(layout.site_words)}")
    site = read_site() if applied else site
    return Setup(engine=layout.engine_name, script=script, site=shown_site(site), applied=applied, warnings=warnings)


def change_site(changes: Sequence[str], warn: Warn, *, dry_run: bool = False) -> tuple[str, bool]:
    """The site file's text after these KEY=VALUE changes, without credentials, and whether the file was written."""
    text = site_with(changes)
    return shown_site(text), bool(changes) and not dry_run and _write_site(text, warn)


def prepare_bucket(uri: str, *, dry_run: bool = False) -> None:
    if not uri.startswith("s3://") or not uri.removeprefix("s3://").strip("/"):
        raise BadInputError("Give s3://BUCKET. For Cloud Storage, run `gcloud storage buckets create gs://BUCKET`.")
    if not dry_run:
        Bucket(uri.rstrip("/")).prepare()


def _write_site(text: str, warn: Warn) -> bool:
    if (changed := text != read_site()) and (backup := write_site(text)):
        warn(f"The comments in {SITE_FILE} were not kept. The file as it was is now {backup}.")
    return changed


def _run(script: str) -> None:
    # The script calls meshmark, which need not be on the user's PATH.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", prefix="meshmark-setup-", suffix=".sh") as file:
        file.write(script)
        file.flush()
        try:
            done = subprocess.run(["bash", file.name], stdout=sys.stderr, env=os.environ | {"PATH": path}, check=False)
        except FileNotFoundError:
            raise UnavailableError("The script needs bash, which is not on PATH. Install it.") from None
    if done.returncode:
        raise UnavailableError(
            "The script stopped at the error above. Mend that and run the same command again: what is done is kept."
        )
