"""The smallest proof that the hosts form one gang: an all-reduce of ones."""

import os

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from trainer.config import TrainerError
from trainer.records import Phase
from trainer.reporter import Reporter

_MOST_LISTED = 64


def hello(reporter: Reporter) -> None:
    reporter.say(f"Coordinator: {os.environ.get('JAX_COORDINATOR_ADDRESS', 'none')}")
    reporter.say(f"Process {jax.process_index()} of {jax.process_count()}")
    reporter.say(f"Global devices ({jax.device_count()}): {jax.devices()[:_MOST_LISTED]}")
    reporter.say(f"Local devices ({jax.local_device_count()}): {jax.local_devices()}")

    mesh = Mesh(np.array(jax.devices()), ("all",))
    with reporter.span(Phase.COMPILE):
        ones = jax.make_array_from_callback((mesh.size,), NamedSharding(mesh, P("all")), lambda _: np.ones(1, "f4"))
        all_reduce = jax.shard_map(lambda x: jax.lax.psum(x, "all"), mesh=mesh, in_specs=P("all"), out_specs=P("all"))
        compiled = jax.jit(all_reduce).lower(ones).compile()
    reporter.enter(Phase.STEP)
    sums = [float(np.asarray(shard.data)[0]) for shard in compiled(ones).addressable_shards]

    reporter.say(f"All-reduce of ones: {sums}")
    if any(total != mesh.size for total in sums):
        raise TrainerError(f"The all-reduce of ones over {mesh.size} devices gave {sums} on this host.")
    reporter.measure({"psum": sums[0]})
