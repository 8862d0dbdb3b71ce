"""The folder in which the local target runs the user's program, and its commit."""

import hashlib
import os
import shutil
import tempfile
from pathlib import Path

from components.images.git import commit_facts, output
from components.images.repository import check_out
from components.store.run import Image, Run


def local_program(run: Run, checkout_prefix: str) -> Image:
    """A checkout outlives this step, and is removed when the run's result is stored."""
    spec = run.spec
    if spec.image.is_from_git:
        scratch = Path(tempfile.mkdtemp(prefix=checkout_prefix))
        try:
            folder = check_out(spec, scratch, run.raise_if_halted)
            run.raise_if_halted()
        except BaseException:  # Another process may have stored the result already.
            shutil.rmtree(scratch, ignore_errors=True)
            raise
        return Image(folder=str(folder), environment=commit_facts(folder, lambda _: False))
    here, results = Path.cwd(), Path(spec.results).resolve()
    # A store that holds the working directory cannot be told from the program's own files.
    store = results if results.is_relative_to(here) and results != here else None
    facts = commit_facts(here, lambda name: store is None or not (here / name).is_relative_to(store))
    diff = output(here, "diff", "--no-ext-diff", "HEAD") if facts.get("uncommitted_changes") else ""
    return Image(environment=facts, edits=hashlib.sha256(os.fsencode(diff)).hexdigest() if diff else None)
