"""The device mesh. Its axes run from the one that talks least to the one that talks most."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import Mesh

from trainer.config import MeshShape

DATA, FSDP, TENSOR = AXES = ("data", "fsdp", "tensor")


def make_mesh(shape: MeshShape, devices: Sequence[Any], slices: int = 1) -> Mesh:
    """Only the data axis crosses slices. On TPUs the others follow the torus, and elsewhere they fill a host first."""
    in_slice = (shape.data // slices, shape.fsdp, shape.tensor)
    if devices[0].platform != "tpu":
        ordered = sorted(devices, key=lambda device: (device.process_index, device.id))
        grid = np.array(ordered).reshape(shape.data, shape.fsdp, shape.tensor)
    elif slices > 1:
        grid = mesh_utils.create_hybrid_device_mesh(in_slice, (slices, 1, 1), devices, allow_split_physical_axes=True)
    else:
        grid = mesh_utils.create_device_mesh(in_slice, devices, allow_split_physical_axes=True)
    return Mesh(grid, AXES)
