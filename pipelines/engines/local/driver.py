"""The process in which kfp.local runs the compiled pipeline: `python -m pipelines.engines.local.driver FOLDER`.

kfp.local takes over logging and `print`, and skips the exit task when interrupted, so it is kept apart from the command
line. It reads the pipeline's parameters and the spec's credentials as one line of JSON, and ends with all its steps
when its input closes.
"""

import gc
import importlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import warnings
from contextlib import suppress
from pathlib import Path

from components.core import withheld
from pipelines.dag.yaml_file import write_campaign_pipeline, write_pipeline
from pipelines.engines.local.forks import ForkServer


def _end_with_parent(folder: Path) -> None:
    os.read(sys.stdin.fileno(), 1)
    # The steps write to the folder until they are killed, so it is removed once this process has gone with them.
    remove = ["/bin/sh", "-c", 'read -r _; rm -rf -- "$0"', str(folder)]
    with suppress(OSError):
        remover = subprocess.Popen(remove, stdin=subprocess.PIPE, start_new_session=True)  # noqa: F841 - holds the pipe
    os.killpg(0, signal.SIGKILL)


def _import_kfp_without_its_client() -> None:
    """The client, with Kubernetes' behind it, takes longer to import than all the rest."""
    os.environ["_KFP_RUNTIME"] = "true"
    importlib.import_module("kfp")
    del os.environ["_KFP_RUNTIME"]


def main(folder: Path) -> None:
    gc.disable()  # In a step, the entry turns it on.
    steps = ForkServer(folder)
    _import_kfp_without_its_client()
    from kfp import components, local
    from kfp.local import subprocess_task_handler

    subprocess_task_handler.run_local_subprocess = steps.run
    gc.freeze()  # Collecting kfp's modules at exit takes longer than a step.
    gc.enable()
    warnings.simplefilter("ignore")  # About the steps' image, which a subprocess does not use.
    write_pipeline(folder / "pipeline.yaml")
    pipeline = components.load_component_from_file(str(folder / "pipeline.yaml"))
    if not (line := sys.stdin.readline()):
        shutil.rmtree(folder, ignore_errors=True)
        return
    parameters, credentials = json.loads(line)
    withheld.VALUES.update(credentials)
    if "campaign" in parameters:
        write_campaign_pipeline(folder / "pipeline.yaml")
        pipeline = components.load_component_from_file(str(folder / "pipeline.yaml"))
    threading.Thread(target=_end_with_parent, args=(folder,), daemon=True).start()
    tempfile.tempdir = str(folder)  # kfp.local leaves temporary folders behind.
    local.init(runner=local.SubprocessRunner(use_venv=False), pipeline_root=str(folder / "outputs"))
    try:
        pipeline(**parameters)
    except RuntimeError as error:  # A step failed, and the store says why.
        raise SystemExit(str(error)) from None
    finally:
        steps.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
