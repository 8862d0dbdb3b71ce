"""Which reserved node becomes which host, and what it is told about the others.

Like host.py and driver.py, this file is sent to the cluster as text, and may import only the standard library.
"""

from typing import Any

# Ray's own metrics have the usual port, 8080.
_MEGASCALE_PORT = "8081"

# Keys: `id`, `ip`, `where`, a free `port`, and `env` with what the node was told about its TPU slice.
Node = dict[str, Any]


def arrange(nodes: list[Node], *, slices: int, on_tpus: bool) -> list[tuple[Node, dict[str, str]]]:
    """The nodes in the order of their hosts, each with its variables."""
    size = len(nodes) // slices
    ordered = sorted(nodes, key=lambda node: (_slice_key(node) if on_tpus else (0, ""), node["ip"], node["id"]))
    groups = [ordered[first : first + size] for first in range(0, len(nodes), size)]
    told = [pair for group in groups for pair in (_within_slice(group) if on_tpus else [(node, {}) for node in group])]
    first = told[0][0]
    for host, (_, env) in enumerate(told):
        env["JAX_COORDINATOR_ADDRESS"] = f"{_in_url(first['ip'])}:{first['port']}"
        env["JAX_NUM_PROCESSES"], env["JAX_PROCESS_ID"] = str(len(nodes)), str(host)
        if on_tpus and slices > 1:
            env["MEGASCALE_NUM_SLICES"], env["MEGASCALE_SLICE_ID"] = str(slices), str(host // size)
            env["MEGASCALE_PORT"] = first["env"].get("MEGASCALE_PORT", _MEGASCALE_PORT)
            env["MEGASCALE_COORDINATOR_ADDRESS"] = _megascale_coordinator(first)
    return told


def _slice_key(node: Node) -> tuple[int, str]:
    number = node["env"].get("MEGASCALE_SLICE_ID", "")
    return int(number) if number.isdecimal() else 0, node["env"].get("TPU_NAME", "")


def _within_slice(nodes: list[Node]) -> list[tuple[Node, dict[str, str]]]:
    """The webhook's values stand only if they agree: without it, GKE tells every pod that it is worker 0 of 1."""
    by_id = {node["env"].get("TPU_WORKER_ID"): node for node in nodes}
    numbered = by_id.keys() == {str(number) for number in range(len(nodes))}
    if numbered:
        nodes = [by_id[str(number)] for number in range(len(nodes))]
    names = nodes[0]["env"].get("TPU_WORKER_HOSTNAMES", "")
    agreed = all(node["env"].get("TPU_WORKER_HOSTNAMES") == names for node in nodes)
    if not (numbered and names and agreed and len(names.split(",")) == len(nodes)):
        names = ",".join(node["ip"] for node in nodes)
    return [(node, {"TPU_WORKER_ID": str(number), "TPU_WORKER_HOSTNAMES": names}) for number, node in enumerate(nodes)]


def _megascale_coordinator(first: Node) -> str:
    env = first["env"]
    is_the_webhooks_first = env.get("MEGASCALE_SLICE_ID") == "0" and env.get("TPU_WORKER_ID") == "0"
    return str((is_the_webhooks_first and env.get("MEGASCALE_COORDINATOR_ADDRESS")) or first["ip"])


def _in_url(ip: str) -> str:
    return f"[{ip}]" if ":" in ip else ip
