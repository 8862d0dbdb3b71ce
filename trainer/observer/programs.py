"""What one compiled program is: a hash of its StableHLO, and its FLOPs, memory and collectives."""

from __future__ import annotations

import hashlib
import math
import re
from contextlib import suppress
from typing import Any

# A constant with more elements counts by its shape alone. Printing a model's weights would take gigabytes.
_LARGEST_CONSTANT = 256
_DEFINED = re.compile(r'(?:module|func\.func \w+|sdy\.mesh) (@(?:"[^"]*"|[\w.$-]+))')
_SYMBOL = re.compile(r'@(?:"[^"]*"|[\w.$-]+)')
_NAMES = re.compile(r'jax\.(?:result|arg)_info = "(?:[^"\\]|\\.)*"')
# A callback and a custom partitioning are known by their addresses, which differ in every process.
_ADDRESS = re.compile(r'backend_config = "(\d{9,})"')
_PARTITIONING = re.compile(r'(@CustomSPMDPartitioning[^\n]*?backend_config = )"(?:[^"\\]|\\.)*"')
_ARGUMENT = re.compile(r"%arg\d+: tensor<(\S*?)>[ ,)]")
_COLLECTIVE = re.compile(r" (all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)(-start|-done)?\(")
_SHAPE = re.compile(r"\b(?:pred|[a-z]+(\d+)\w*)\[([\d,]*)]")
_MEMORY = ("argument", "output", "alias", "temp")


def identify(module: Any) -> tuple[str, list[str]]:
    """A hash that survives renaming and moving code, and the arguments' shapes."""
    text = module.operation.get_asm(enable_debug_info=False, large_elements_limit=_LARGEST_CONSTANT)
    numbered = {name: f"@{number}" for number, name in enumerate(_DEFINED.findall(text))}
    main = text.partition(" @main(")[2].partition("\n")[0]
    text = _NAMES.sub("", _SYMBOL.sub(lambda found: numbered.get(found[0], found[0]), text))
    for address in set(_ADDRESS.findall(text)):
        text = text.replace(address, "")
    return hashlib.sha256(_PARTITIONING.sub(r"\1", text).encode()).hexdigest()[:16], _ARGUMENT.findall(main)


def describe(executable: Any) -> dict[str, Any]:
    """For one device. The body of a loop counts once."""
    facts: dict[str, Any] = {}
    with suppress(Exception):
        facts["flops"] = max(0, int(executable.cost_analysis().get("flops", 0)))
    with suppress(Exception):
        sizes = executable.get_compiled_memory_stats()
        facts["memory_bytes"] = {name: size for name in _MEMORY if (size := getattr(sizes, f"{name}_size_in_bytes"))}
    return facts


def collectives(hlo: str) -> dict[str, dict[str, int]]:
    """By kind, how many the compiled program has, and the bytes of their results."""
    found: dict[str, dict[str, int]] = {}
    for match in _COLLECTIVE.finditer(hlo):
        if match[2] != "-start":  # Its result also holds its operands.
            shapes = _SHAPE.findall(hlo, hlo.rfind("\n", 0, match.start()) + 1, match.start())
            kind = found.setdefault(match[1], {"count": 0, "bytes": 0})
            kind["count"] += 1
            kind["bytes"] += sum(int(bits or 8) * _elements(dimensions) for bits, dimensions in shapes) // 8
    return found


def _elements(dimensions: str) -> int:
    return math.prod(int(size) for size in dimensions.split(",") if size)
