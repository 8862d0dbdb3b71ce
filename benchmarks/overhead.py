"""What the pipeline adds: `meshmark run hello` against a bare two-process JAX script with the same all-reduce."""

import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

from benchmarks._live import MESHMARK

ROUNDS = 7
TARGET = 3.5

BARE = """
import sys, jax, jax.numpy as jnp
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
jax.distributed.initialize(sys.argv[1], 2, int(sys.argv[2]), coordinator_bind_address=sys.argv[1],
                           cluster_detection_method="deactivate")
total = jax.pmap(lambda x: jax.lax.psum(x, "i"), axis_name="i")(jnp.ones(jax.local_device_count()))
assert total.addressable_shards[0].data.ravel()[0] == 4
"""


def bare() -> None:
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    hosts = [
        subprocess.Popen([sys.executable, "-c", BARE, address, str(host)], stdout=subprocess.DEVNULL) for host in (0, 1)
    ]
    if any([host.wait() for host in hosts]):  # noqa: C419 - wait for both
        raise SystemExit("the bare script failed")


def pipeline() -> None:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([MESHMARK, "run", "hello"], cwd=folder, capture_output=True, check=True)


def timed(action: Callable[[], None]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def main() -> int:
    pairs = [(timed(bare), timed(pipeline)) for _ in range(ROUNDS + 1)][1:]  # The first round fills the caches.
    low, ratio, high = statistics.quantiles([ours / theirs for theirs, ours in pairs], n=4)
    theirs, ours = (statistics.median(column) for column in zip(*pairs, strict=True))
    print(f"overhead: hello takes {ours:.2f} s through the pipeline, and {theirs:.2f} s bare")
    print(f"  ratio {ratio:.2f} (quartiles {low:.2f} to {high:.2f}); the target is at most {TARGET}")
    return ratio > TARGET


if __name__ == "__main__":
    sys.exit(main())
