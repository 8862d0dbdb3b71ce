"""Real trainer processes on loopback, started as a target starts them."""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path

import trainer
from trainer.config import VARIABLE
from trainer.records import Step, decode

# The tests' programs take far longer to compile than to run.
QUICK_COMPILER = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
if metadata.version("jaxlib").startswith("0.10."):
    QUICK_COMPILER += " --xla_cpu_use_fusion_emitters=false"


def free_address():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{listener.getsockname()[1]}"


class Host:
    def __init__(self, config, number=0, hosts=1, address=None, env=None):
        address = address or free_address()
        with tempfile.NamedTemporaryFile(delete=False, suffix=".log") as log:
            self._log = Path(log.name)
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "trainer"],
                stdout=log,
                stderr=log,
                env={
                    **os.environ,
                    "PYTHONPATH": str(Path(trainer.__file__).parents[1]),
                    "XLA_FLAGS": QUICK_COMPILER,
                    VARIABLE: config.to_json(),
                    "JAX_COORDINATOR_ADDRESS": address,
                    "JAX_COORDINATOR_BIND_ADDRESS": address,
                    "JAX_NUM_PROCESSES": str(hosts),
                    "JAX_PROCESS_ID": str(number),
                    **(env or {}),
                },
            )

    @property
    def text(self):
        return self._log.read_text() if self._log.exists() else self._last_text

    def records(self, kind=object):
        return [record for record in map(decode, self.text.splitlines()) if record and isinstance(record, kind)]

    @property
    def losses(self):
        return {step.step: step.loss for step in self.records(Step)}

    def wait_for(self, text):
        while text not in self.text:
            assert self.process.poll() is None or text in self.text, self.text
            time.sleep(0.05)

    def wait(self):
        return self.process.wait(timeout=500)

    def close(self):
        self.process.kill()
        self.process.wait()
        self._last_text = self.text
        self._log.unlink()


@contextlib.contextmanager
def gang(config, hosts=1, env=None):
    address = free_address()
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(contextlib.closing(Host(config, n, hosts, address, env))) for n in range(hosts)]


def run_gang(config, hosts=1, exit_code=0, env=None):
    with gang(config, hosts, env) as started:
        for host in started:
            assert host.wait() == exit_code, host.text
    return started
