from hypothesis import given
from hypothesis import strategies as st

from components.targets.ray.ranks import arrange


def node(ip, **env):
    return {"id": ip, "ip": ip, "port": 7, "env": env}


def from_webhook(slice_id, worker):
    return node(
        f"10.0.{20 - slice_id}.{9 - worker}",
        TPU_NAME=f"hosts-{slice_id}",
        TPU_WORKER_ID=str(worker),
        TPU_WORKER_HOSTNAMES=f"hosts-{slice_id}-0.c,hosts-{slice_id}-1.c",
        MEGASCALE_SLICE_ID=str(slice_id),
        MEGASCALE_COORDINATOR_ADDRESS="hosts-0-0.c",
    )


@given(st.permutations([from_webhook(slice_id, worker) for slice_id in range(12) for worker in range(2)]))
def test_what_the_webhook_set_stays_in_whatever_order_ray_gives_the_nodes(nodes):
    for host, (each, env) in enumerate(arrange(nodes, slices=12, on_tpus=True)):
        assert each == from_webhook(*divmod(host, 2))
        assert {name: env[name] for name in each["env"].keys() - {"TPU_NAME"}}.items() <= each["env"].items()
        assert (env["JAX_PROCESS_ID"], env["JAX_COORDINATOR_ADDRESS"]) == (str(host), "10.0.20.9:7")


@given(st.permutations("abcd"), st.sampled_from([{}, {"TPU_WORKER_ID": "0", "TPU_WORKER_HOSTNAMES": "localhost"}]))
def test_without_the_webhook_each_host_is_where_its_slices_list_says(ips, told):
    arranged = arrange([node(ip, **told) for ip in ips], slices=2, on_tpus=True)

    assert [env["TPU_WORKER_HOSTNAMES"] for _, env in arranged] == ["a,b", "a,b", "c,d", "c,d"]
    for each, env in arranged:
        assert env["TPU_WORKER_HOSTNAMES"].split(",")[int(env["TPU_WORKER_ID"])] == each["ip"]
        assert env["MEGASCALE_COORDINATOR_ADDRESS"] == "a"


def test_other_hosts_get_only_jaxs_variables():
    ((_, env),) = arrange([node("fd00::1")], slices=1, on_tpus=False)
    assert env == {"JAX_COORDINATOR_ADDRESS": "[fd00::1]:7", "JAX_NUM_PROCESSES": "1", "JAX_PROCESS_ID": "0"}
