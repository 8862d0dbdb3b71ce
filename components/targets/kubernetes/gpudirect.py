"""GPUDirect between A3 and A4 machines, in the form that needs no privileged container and no host network.

The values are those of https://docs.cloud.google.com/kubernetes-engine/docs/how-to/gpu-bandwidth-gpudirect-tcpx and of
the test manifests in GoogleCloudPlatform/container-engine-accelerators.
"""

import json
from dataclasses import dataclass, field

from components.spec.kubernetes import KubernetesSection
from components.spec.model import Spec
from components.targets.kubernetes.objects import Object, literal
from components.targets.kubernetes.placement import tolerate

DRIVER_LIBRARIES = "/usr/local/nvidia/lib64"
_IMAGES = "us-docker.pkg.dev/gce-ai-infra"
_GPU_DEVICES = (*(f"/dev/nvidia{index}" for index in range(8)), "/dev/nvidiactl", "/dev/nvidia-uvm")


@dataclass(frozen=True)
class Mount:
    name: str
    path: str
    node_path: str | None = None  # None is an empty directory that the pod's containers share.


@dataclass(frozen=True, kw_only=True)
class Sidecar:
    name: str
    image: str
    command: tuple[str, ...]
    args: tuple[str, ...]
    capabilities: tuple[str, ...]
    devices: tuple[str, ...]
    mounts: tuple[Mount, ...]
    ready_file: str | None = None


@dataclass(frozen=True, kw_only=True)
class GpuFabric:
    name: str
    installers: dict[str, str]  # DaemonSets in kube-system, with their manifests in container-engine-accelerators.
    networks: tuple[str, ...]  # The usual names of the Network objects.
    first_interface: int
    mounts: tuple[Mount, ...]
    env: dict[str, str] = field(default_factory=dict)
    profile: str | None = None  # A bash script on the node with NCCL's settings, which change with each release.
    sidecar: Sidecar | None = None


_LIBRARIES = Mount("nvidia-libraries", DRIVER_LIBRARIES, "/home/kubernetes/bin/nvidia/lib64")
_SYSFS = (Mount("node-sys", "/hostsysfs", "/sys"), Mount("node-proc-sys", "/hostprocsysfs", "/proc/sys"))
_TCPX_SOCKET = Mount("tcpx-socket", "/run/tcpx")
_INJECTOR = {"device-injector": "nri_device_injector/nri-device-injector.yaml"}
_TCPXO_ENTRY = "/fts/entrypoint_rxdm_container.sh"

FABRICS = {
    "tcpx": GpuFabric(
        name="TCPX",
        installers={"nccl-tcpx-installer": "gpudirect-tcpx/nccl-tcpx-installer.yaml", **_INJECTOR},
        networks=tuple(f"vpc{number}" for number in range(1, 5)),
        first_interface=1,
        mounts=(_LIBRARIES, _TCPX_SOCKET),
        env={
            "NCCL_SOCKET_IFNAME": "eth0",
            "NCCL_ALGO": "Ring",
            "NCCL_PROTO": "Simple",
            "NCCL_CROSS_NIC": "0",
            "NCCL_NET_GDR_LEVEL": "PIX",
            "NCCL_P2P_PXN_LEVEL": "0",
            "NCCL_DYNAMIC_CHUNK_SIZE": "524288",
            "NCCL_P2P_NET_CHUNKSIZE": "524288",
            "NCCL_P2P_PCI_CHUNKSIZE": "524288",
            "NCCL_P2P_NVL_CHUNKSIZE": "1048576",
            "NCCL_BUFFSIZE": "4194304",
            "NCCL_NSOCKS_PERTHREAD": "4",
            "NCCL_SOCKET_NTHREADS": "1",
            "NCCL_GPUDIRECTTCPX_SOCKET_IFNAME": "eth1,eth2,eth3,eth4",
            "NCCL_GPUDIRECTTCPX_CTRL_DEV": "eth0",
            "NCCL_GPUDIRECTTCPX_TX_BINDINGS": (
                "eth1:8-21,112-125;eth2:8-21,112-125;eth3:60-73,164-177;eth4:60-73,164-177"
            ),
            "NCCL_GPUDIRECTTCPX_RX_BINDINGS": (
                "eth1:22-35,126-139;eth2:22-35,126-139;eth3:74-87,178-191;eth4:74-87,178-191"
            ),
            "NCCL_GPUDIRECTTCPX_PROGRAM_FLOW_STEERING_WAIT_MICROS": "500000",
            "NCCL_GPUDIRECTTCPX_UNIX_CLIENT_PREFIX": _TCPX_SOCKET.path,
        },
        sidecar=Sidecar(
            name="tcpx-daemon",
            image=f"{_IMAGES}/gpudirect-tcpx/tcpgpudmarxd-dev:v2.0.12",
            command=("/tcpgpudmarxd/build/app/tcpgpudmarxd",),
            args=(
                *("--gpu_nic_preset", "a3vm", "--gpu_shmem_type", "fd", "--uds_path", _TCPX_SOCKET.path),
                *("--setup_param", '"--verbose 128 2 0 "'),
            ),
            capabilities=("NET_ADMIN",),
            devices=_GPU_DEVICES,
            mounts=(_LIBRARIES, _TCPX_SOCKET, *_SYSFS),
        ),
    ),
    "tcpxo": GpuFabric(
        name="TCPXO",
        installers={"nccl-tcpxo-installer": "gpudirect-tcpxo/nccl-tcpxo-installer.yaml", **_INJECTOR},
        networks=tuple(f"vpc{number}" for number in range(1, 9)),
        first_interface=1,
        mounts=(_LIBRARIES, Mount("aperture-devices", "/dev/aperture_devices", "/dev/aperture_devices")),
        env={"NCCL_FASTRAK_LLCM_DEVICE_DIRECTORY": "/dev/aperture_devices", "NCCL_LIB_DIR": DRIVER_LIBRARIES},
        profile=f"{DRIVER_LIBRARIES}/nccl-env-profile.sh",
        sidecar=Sidecar(
            name="tcpxo-daemon",
            image=f"{_IMAGES}/gpudirect-tcpxo/tcpgpudmarxd-dev:v1.0.21",
            command=("/bin/sh", "-c", f'chmod 755 {_TCPXO_ENTRY} && exec {_TCPXO_ENTRY} "$@"', "tcpxo-daemon"),
            args=("--num_hops=2",),
            capabilities=("NET_ADMIN", "NET_BIND_SERVICE"),
            devices=(*_GPU_DEVICES, "/dev/dmabuf_import_helper"),
            mounts=(_LIBRARIES, *_SYSFS),
            ready_file="/run/health-check",
        ),
    ),
    "rdma": GpuFabric(
        name="RDMA",
        installers={"nccl-rdma-installer": "gpudirect-rdma/nccl-rdma-installer.yaml"},
        networks=tuple(f"rdma-{number}" for number in range(8)),
        first_interface=2,
        mounts=(
            Mount("nvidia", "/usr/local/nvidia", "/home/kubernetes/bin/nvidia"),
            Mount("gib", "/usr/local/gib", "/home/kubernetes/bin/gib"),
        ),
        profile="/usr/local/gib/scripts/set_nccl_env.sh",
    ),
}


def fabric_in_use(spec: Spec, section: KubernetesSection) -> GpuFabric | None:
    """GPUDirect takes all of a machine's GPUs, and a single host has no use for it."""
    machines = spec.machines
    whole = machines.chips_per_host == machines.chips_per_machine
    return FABRICS.get(machines.fabric) if section.gpudirect.enabled and whole and machines.total_hosts > 1 else None


def networks(fabric: GpuFabric, section: KubernetesSection) -> tuple[str, ...]:
    return section.gpudirect.networks or fabric.networks


def environment(fabric: GpuFabric) -> dict[str, str]:
    return {"LD_LIBRARY_PATH": DRIVER_LIBRARIES, **fabric.env}


def pod_patch(fabric: GpuFabric, section: KubernetesSection, container: str) -> Object:
    """All that a pod template needs for this fabric, apart from the program's environment."""
    extra = enumerate(networks(fabric, section), start=fabric.first_interface)
    interfaces = [{"interfaceName": f"eth{number}", "network": name} for number, name in [(0, "default"), *extra]]
    annotations = {
        "networking.gke.io/default-interface": "eth0",
        "networking.gke.io/interfaces": json.dumps(interfaces),
    }
    mounts = dict.fromkeys(fabric.mounts + (fabric.sidecar.mounts if fabric.sidecar else ()))
    pod: Object = {
        "containers": [{"name": container, "volumeMounts": _volume_mounts(fabric.mounts)}],
        "volumes": [_volume(mount) for mount in mounts],
        "tolerations": [tolerate("user-workload")],  # As on the A3 clusters that xpk builds.
    }
    if sidecar := fabric.sidecar:
        annotations[f"devices.gke.io/container.{sidecar.name}"] = "".join(f"- path: {at}\n" for at in sidecar.devices)
        pod["initContainers"] = [_sidecar(sidecar, section)]
    return {"metadata": {"annotations": annotations}, "spec": pod}


def _sidecar(sidecar: Sidecar, section: KubernetesSection) -> Object:
    """A native sidecar: Kubernetes ends it when the program ends, and the pod's fate is the program's alone."""
    args = sidecar.args if section.gpudirect.args is None else section.gpudirect.args
    container: Object = {
        "name": sidecar.name,
        "image": section.gpudirect.image or sidecar.image,
        "restartPolicy": "Always",
        "command": list(sidecar.command),
        "args": [literal(arg) for arg in args],
        "env": [{"name": "LD_LIBRARY_PATH", "value": DRIVER_LIBRARIES}],
        "securityContext": {"capabilities": {"add": list(sidecar.capabilities)}},
        "volumeMounts": _volume_mounts(sidecar.mounts),
    }
    if sidecar.ready_file:
        container["env"].append({"name": "HEALTH_CHECK_LOG_FILE", "value": sidecar.ready_file})
        probe = {"exec": {"command": ["cat", sidecar.ready_file]}, "periodSeconds": 2, "failureThreshold": 90}
        container["startupProbe"] = probe
    return container


def _volume(mount: Mount) -> Object:
    return {"name": mount.name, **({"hostPath": {"path": mount.node_path}} if mount.node_path else {"emptyDir": {}})}


def _volume_mounts(mounts: tuple[Mount, ...]) -> list[Object]:
    return [{"name": mount.name, "mountPath": mount.path} for mount in mounts]
