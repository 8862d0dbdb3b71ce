import jax
import pytest

from tests.trainer.hosts import run_gang
from trainer import probe
from trainer.config import Config, Drill, Probing, TrainerError
from trainer.rates import ALL, flat_mesh
from trainer.records import Summary


def test_a_slowed_host_measures_its_own_rates_as_lower():
    slow = (Drill(kind="slow", host=1, step=1, delay_s=0.5),)
    hosts = run_gang(Config(probing=Probing(message_bytes=(1000, 4096), seconds=0.01, drills=slow)), hosts=2)
    quick, slowed = (host.records(Summary)[0].metrics for host in hosts)
    assert slowed["host_best_matmul_tflops"] < quick["host_best_matmul_tflops"]
    assert quick["matmul_tflops"] == slowed["host_matmul_tflops"]
    for name in probe.COLLECTIVES:
        assert quick[f"{name}_gb_per_s"] == quick[f"{name}_4096_bytes_gb_per_s"] > 0
        assert quick[f"{name}_1000_bytes_gb_per_s"] > 0


@pytest.mark.parametrize(("name", "expected"), [("all_reduce", 7), ("all_gather", 3.5), ("reduce_scatter", 3.5)])
def test_bus_bandwidth_is_that_of_nccl_tests(name, expected):
    assert probe.bus_gb_per_s(probe.COLLECTIVES[name], 2 * 10**9, seconds=0.5, devices=8) == expected


BROKEN = {
    "all_reduce": lambda x: jax.lax.psum(x, ALL, axis_index_groups=[[0, 1], [2, 3]]),
    "all_gather": lambda x: jax.lax.all_gather(x, ALL, tiled=True, axis_index_groups=[[1, 0, 2, 3]]),
    "reduce_scatter": lambda x: jax.lax.psum_scatter(x, ALL, tiled=True).at[7].add(1),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_collective_that_gives_wrong_values_is_caught(name, monkeypatch):
    mesh = flat_mesh(jax.devices()[:4])
    assert min(probe.measure_collective(name, 4000, mesh, seconds=0)) > 0
    monkeypatch.setitem(probe.COLLECTIVES, name, probe.COLLECTIVES[name]._replace(run=BROKEN[name]))
    with pytest.raises(TrainerError, match="wrong values"):
        probe.measure_collective(name, 4000, mesh, seconds=0)
