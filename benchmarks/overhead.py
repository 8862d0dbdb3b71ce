"""What the pipeline adds: `meshmark run hello` against a bare two-process JAX script with the same all-reduce."""

import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

from benchmarks._command import MESHMARK

ROUNDS = 15
TARGET = 2.0

# Host 1 waits for host 0 to listen. Otherwise, whenever it came first, gRPC would back off for a second.
BARE = """
import socket, sys, time, jax, jax.numpy as jnp
while sys.argv[2] == "1":
    with socket.socket() as probe:
        if probe.connect_ex(("127.0.0.1", int(sys.argv[1].partition(":")[2]))) == 0:
            break
    time.sleep(0.005)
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
    fastest, slowest = min(pairs)[0], max(pairs)[0]
    print(f"overhead: hello takes {ours:.2f} s, and bare {theirs:.2f} s ({fastest:.2f} to {slowest:.2f})")
    print(f"  ratio {ratio:.2f} (quartiles {low:.2f} to {high:.2f}); the target is at most {TARGET}")
    return ratio > TARGET


if __name__ == "__main__":
    sys.exit(main())
