"""Overrides of the preset ray-tpu-v4 for each form that a RayJob takes."""

SHAPES = {
    "single-host": [],
    "multi-host": ["hardware.accelerator=v4-32", "target.queue=tpus", "hardware.capacity=spot"],
    "multi-slice": ["hardware.accelerator=v5e-16", "hardware.slices=3"],
    "gpu": ["hardware.accelerator=a3-highgpu-8g", "hardware.hosts=2", "secrets.A=env:A"],
    "cpu": ["hardware.accelerator=cpu", "hardware.hosts=3", "target.head_patch.spec.nodeSelector.pool=small"],
}


def orders(argv, **more):
    """What the driver gives a host."""
    names = {"observer_mark": "observer ", "scratch_variable": "SCRATCH"}
    return {"argv": argv, "in_rays_python": False, "env": {}, "longest_line": 9999, **names, **more}
