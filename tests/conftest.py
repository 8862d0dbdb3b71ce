import os
import signal
import subprocess

import pytest
from hypothesis import settings

from tests.cli import MESHMARK
from tests.standins import warm

# Before any client is imported: nothing may probe a metadata server or send telemetry.
os.environ.update(
    NO_GCE_CHECK="true",  # google-auth accepts only lower case.
    GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",
    AWS_EC2_METADATA_DISABLED="true",
    TPU_SKIP_MDS_QUERY="1",
    RAY_USAGE_STATS_ENABLED="0",
    JAX_PLATFORMS="cpu",
)
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Its idle threads spin in each process that imports NumPy.

os.environ.pop("PYTHONPATH", None)  # Programs under test would inherit it.
# A shell's `&` has SIGINT ignored, and they would inherit that too.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--warm", action="store_true", help="Fork most commands from a process that has imported meshmark."
    )


def pytest_collection(session):
    if session.config.option.warm and not session.config.pluginmanager.has_plugin("dsession"):  # xdist's runs no test.
        warm.load_meshmark()


@pytest.fixture(autouse=True)
def _own_working_directory(tmp_path, monkeypatch):
    """Keeps the developer's site file and results out of every test."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _messages_as_in_a_step():
    from components.core.output import show_messages

    show_messages("stdout")


@pytest.fixture
def webhook(monkeypatch):
    from tests.standins.slack import slack_webhook

    with slack_webhook(monkeypatch) as server:
        yield server


@pytest.fixture
def in_background():
    """Starts `meshmark run`."""
    runs = []

    def start(*words):
        runs.append(subprocess.Popen([MESHMARK, "run", *words, "--json"], stdout=subprocess.PIPE, text=True))
        return runs[-1]

    yield start
    for run in runs:
        run.terminate()
        run.communicate()
