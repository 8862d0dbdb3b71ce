"""Hardware probes: each host's own rates, then collectives over every device, with their values checked."""

import statistics
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P

from trainer import drills, gang
from trainer.config import Probing, TrainerError
from trainer.rates import ALL, flat_mesh, host_matmul_metrics, host_memory_metrics, trials_together
from trainer.records import Phase
from trainer.reporter import Reporter

# Element i on device d is d % 251 + i % 241: small enough for exact sums in float32, and wrong if it is misplaced.
_DEVICE_PERIOD, _PLACE_PERIOD = 251, 241


class Collective(NamedTuple):
    """As nccl-tests' doc/PERFORMANCE.md: the size is that of the larger of a device's input and output, and bus
    bandwidth is size / time x `passes` x (devices - 1) / devices."""

    run: Callable[[jax.Array], jax.Array]
    passes: int
    gathers: bool = False
    scatters: bool = False


COLLECTIVES = {
    "all_reduce": Collective(lambda x: jax.lax.psum(x, ALL), passes=2),
    "all_gather": Collective(lambda x: jax.lax.all_gather(x, ALL, tiled=True), passes=1, gathers=True),
    "reduce_scatter": Collective(lambda x: jax.lax.psum_scatter(x, ALL, tiled=True), passes=1, scatters=True),
}


def probe(probing: Probing, reporter: Reporter) -> None:
    delay_s = drills.delay_s(probing.drills, gang.host_number())
    with reporter.span(Phase.COMPILE):
        metrics = host_matmul_metrics(probing.dtype, probing.seconds, delay_s)
    with reporter.span(Phase.COMPILE):
        metrics |= host_memory_metrics(probing.seconds, delay_s)
    matmul, memory = metrics["host_matmul_tflops"], metrics["host_memory_gb_per_s"]
    reporter.say(f"Slowest device: {matmul:.4g} TFLOP/s in {probing.dtype}, {memory:.4g} GB/s of memory")
    hosts = [tuple(map(float, text.split())) for text in gang.from_all_hosts(f"{matmul} {memory}")]
    metrics["matmul_tflops"], metrics["memory_gb_per_s"] = map(min, zip(*hosts, strict=True))
    reporter.measure(metrics, dtype=probing.dtype)

    mesh = flat_mesh(jax.devices())
    if mesh.size == 1:
        reporter.say("There is one device, so no collectives are measured.")
        return
    for name in COLLECTIVES:
        for size in probing.message_bytes:
            with reporter.span(Phase.COMPILE):
                seconds, rate = measure_collective(name, size, mesh, probing.seconds)
            reporter.say(f"{name:<14} {size:>13,} bytes {seconds * 1e6:>12,.0f} us {rate:>10.4g} GB/s bus, correct")
            largest = {f"{name}_gb_per_s": rate} if size == max(probing.message_bytes) else {}
            reporter.measure({f"{name}_{size}_bytes_gb_per_s": rate, **largest})


def measure_collective(name: str, size: int, mesh: Mesh, seconds: float) -> tuple[float, float]:
    """The median time and the bus bandwidth in GB/s. Raises if a device ends with a wrong value."""
    collective = COLLECTIVES[name]
    share = max(1, size // 4 // mesh.size)
    whole = share * mesh.size

    def on_each_device(function: Callable[..., jax.Array]) -> jax.stages.Wrapped:
        return jax.jit(jax.shard_map(function, mesh=mesh, in_specs=P(ALL), out_specs=P(ALL), check_vma=False))

    def fill() -> jax.Array:
        return _value(jax.lax.axis_index(ALL), jnp.arange(share if collective.gathers else whole))

    def count_wrong(result: jax.Array) -> jax.Array:
        return jnp.sum(result != _expected(collective, share, mesh.size))[None]

    inputs = on_each_device(fill)()
    run = on_each_device(collective.run).lower(inputs).compile()
    time_s = statistics.median(trials_together(lambda: run(inputs), seconds))
    for shard in on_each_device(count_wrong)(run(inputs)).addressable_shards:
        if wrong := int(shard.data[0]):
            raise TrainerError(f"{name} of {size:,} bytes left {wrong:,} wrong values on {shard.device}.")
    return time_s, bus_gb_per_s(collective, 4 * whole, time_s, mesh.size)


def bus_gb_per_s(collective: Collective, size: int, seconds: float, devices: int) -> float:
    return size / seconds * collective.passes * (devices - 1) / devices / 1e9


def _value(device: jax.Array, place: jax.Array) -> jax.Array:
    return (device % _DEVICE_PERIOD + place % _PLACE_PERIOD).astype(jnp.float32)


def _expected(collective: Collective, share: int, devices: int) -> jax.Array:
    place = jnp.arange(share) + share * jax.lax.axis_index(ALL) if collective.scatters else jnp.arange(share * devices)
    if collective.gathers:
        return _value(place // share, place % share)
    return (sum(d % _DEVICE_PERIOD for d in range(devices)) + devices * (place % _PLACE_PERIOD)).astype(jnp.float32)
