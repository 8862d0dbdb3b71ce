"""GPUDirect between A3 and A4 machines, in the form that needs no privileged container and no host network.

The values are those of https://docs.cloud.google.com/kubernetes-engine/docs/how-to/gpu-bandwidth-gpudirect-tcpx and of
the test manifests in GoogleCloudPlatform/container-engine-accelerators, whose READMEs list the releases. NCCL's plugin,
which a DaemonSet installs on each node, is tested with one version of the sidecar and one of NCCL. Change all together.
"""

import json
from dataclasses import dataclass, field

from components.core.clients.kubernetes.objects import Object, literal
from components.spec.kubernetes import CONTAINER, KubernetesSection
from components.spec.model import Spec
from components.targets.kubernetes.placement import tolerate

DRIVER_LIBRARIES = "/usr/local/nvidia/lib64"
_IMAGES = "us-docker.pkg.dev/gce-ai-infra"
_MANIFESTS = "https://raw.githubusercontent.com/GoogleCloudPlatform/container-engine-accelerators"
_TCPX_MANIFESTS = f"{_MANIFESTS}/98c85a6e581d7ec53329f9ab1de5f8626b637dbb"
_OTHER_MANIFESTS = f"{_MANIFESTS}/992db81257553607f1477945f1b3219632991829"
PLUGIN_WAIT = "wait-for-nccl-plugin"
_GPU_DEVICES = (*(f"/dev/nvidia{index}" for index in range(8)), "/dev/nvidiactl", "/dev/nvidia-uvm")


@dataclass(frozen=True)
class Mount:
    name: str
    path: str
    node_path: str | None = None  # None is an empty directory that the pod's containers share.


@dataclass(frozen=True, kw_only=True)
class Sidecar:
    name: str
    repository: str
    tags: dict[str, str]  # By the version of the plugin that each was released with.
    command: tuple[str, ...]
    args: tuple[str, ...]
    capabilities: tuple[str, ...]
    devices: tuple[str, ...]
    mounts: tuple[Mount, ...]
    ready_file: str | None = None


@dataclass(frozen=True, kw_only=True)
class GpuFabric:
    name: str
    installers: dict[str, str]  # DaemonSets in kube-system, with their manifests. The first installs the plugin.
    plugin: str  # The version in that manifest.
    plugin_files: tuple[str, ...]  # Where the hosts see what it installs.
    nccl_net: str  # NCCL's name for the plugin. Given it as NCCL_NET, NCCL fails where it would take plain sockets.
    nccl: str | None = None  # The release of NCCL's wheel that is nearest to the one that the plugin is tested with.
    networks: tuple[str, ...]  # The usual names of the Network objects.
    first_interface: int
    mounts: tuple[Mount, ...]
    env: dict[str, str] = field(default_factory=dict)
    profile: str | None = None  # A bash script on the node with NCCL's settings, which change with each release.
    sidecar: Sidecar | None = None

    def is_plugin(self, network: str) -> bool:
        """Whether NCCL means this fabric by that name, in any version of its interface."""
        return network.lower().startswith(self.nccl_net.lower().partition("_")[0])


_LIBRARIES = Mount("nvidia-libraries", DRIVER_LIBRARIES, "/home/kubernetes/bin/nvidia/lib64")
_SYSFS = (Mount("node-sys", "/hostsysfs", "/sys"), Mount("node-proc-sys", "/hostprocsysfs", "/proc/sys"))
_TCPX_SOCKET = Mount("tcpx-socket", "/run/tcpx")
_INJECTOR = {"device-injector": f"{_OTHER_MANIFESTS}/nri_device_injector/nri-device-injector.yaml"}
_PLUGIN = f"{DRIVER_LIBRARIES}/libnccl-net.so"
_TCPXO_PROFILE = f"{DRIVER_LIBRARIES}/nccl-env-profile.sh"
_RDMA_PROFILE = "/usr/local/gib/scripts/set_nccl_env.sh"
_TCPXO_ENTRY = "/fts/entrypoint_rxdm_container.sh"

FABRICS = {
    "tcpx": GpuFabric(
        name="TCPX",
        installers={"nccl-tcpx-installer": f"{_TCPX_MANIFESTS}/gpudirect-tcpx/nccl-tcpx-installer.yaml", **_INJECTOR},
        plugin="v3.1.12",
        plugin_files=(_PLUGIN,),
        nccl_net="GPUDirectTCPX_v7",
        nccl="2.19.3",  # For 2.19.4, which has no wheel.
        networks=tuple(f"vpc{number}" for number in range(1, 5)),
        first_interface=1,
        mounts=(_LIBRARIES, _TCPX_SOCKET),
        env={
            "NCCL_SOCKET_IFNAME": "eth0",
            "NCCL_ALGO": "Ring,Tree",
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
            repository=f"{_IMAGES}/gpudirect-tcpx/tcpgpudmarxd-dev",
            tags={"v3.1.12": "v2.0.15", "v3.1.9": "v2.0.12"},
            command=("/tcpgpudmarxd/build/app/tcpgpudmarxd",),
            args=(
                *("--gpu_nic_preset", "a3vm", "--gpu_shmem_type", "fd", "--uds_path", _TCPX_SOCKET.path),
                # The daemon pastes this into a shell line, where quotes would make one argument of the four.
                *("--setup_param", "--verbose 128 2 0"),
            ),
            capabilities=("NET_ADMIN",),
            devices=_GPU_DEVICES,
            mounts=(_LIBRARIES, _TCPX_SOCKET, *_SYSFS),
        ),
    ),
    "tcpxo": GpuFabric(
        name="TCPXO",
        installers={
            "nccl-tcpxo-installer": f"{_OTHER_MANIFESTS}/gpudirect-tcpxo/nccl-tcpxo-installer.yaml",
            **_INJECTOR,
        },
        plugin="v1.0.15",
        plugin_files=(_PLUGIN, _TCPXO_PROFILE),
        nccl_net="FasTrak",
        nccl="2.28.7",
        networks=tuple(f"vpc{number}" for number in range(1, 9)),
        first_interface=1,
        mounts=(_LIBRARIES, Mount("aperture-devices", "/dev/aperture_devices", "/dev/aperture_devices")),
        env={"NCCL_FASTRAK_LLCM_DEVICE_DIRECTORY": "/dev/aperture_devices", "NCCL_LIB_DIR": DRIVER_LIBRARIES},
        profile=_TCPXO_PROFILE,
        sidecar=Sidecar(
            name="tcpxo-daemon",
            repository=f"{_IMAGES}/gpudirect-tcpxo/tcpgpudmarxd-dev",
            tags={"v1.0.15": "v1.0.21", "v1.0.14": "v1.0.20", "v1.0.12": "v1.0.18", "v1.0.11": "v1.0.17"},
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
        installers={"nccl-rdma-installer": f"{_OTHER_MANIFESTS}/gpudirect-rdma/nccl-rdma-installer.yaml"},
        plugin="v1.1.1",
        plugin_files=(_RDMA_PROFILE,),
        nccl_net="gIB",
        networks=tuple(f"rdma-{number}" for number in range(8)),
        first_interface=2,
        mounts=(
            Mount("nvidia", "/usr/local/nvidia", "/home/kubernetes/bin/nvidia"),
            Mount("gib", "/usr/local/gib", "/home/kubernetes/bin/gib"),
        ),
        profile=_RDMA_PROFILE,
    ),
}


def fabric_in_use(spec: Spec, section: KubernetesSection | None) -> GpuFabric | None:
    """GPUDirect takes all of a machine's GPUs, and a single host has no use for it."""
    machines, enabled = spec.machines, section and section.gpudirect.enabled
    whole = machines.chips_per_host == machines.chips_per_machine
    return FABRICS.get(machines.fabric) if enabled and whole and machines.total_hosts > 1 else None


def networks(fabric: GpuFabric, section: KubernetesSection) -> tuple[str, ...]:
    return section.gpudirect.networks or fabric.networks


def environment(fabric: GpuFabric) -> dict[str, str]:
    return {"LD_LIBRARY_PATH": DRIVER_LIBRARIES, "NCCL_NET": fabric.nccl_net, **fabric.env}


def pod_patch(fabric: GpuFabric, section: KubernetesSection, image: str | None) -> Object:
    """All that a pod template needs for this fabric, apart from the program's environment."""
    extra = enumerate(networks(fabric, section), start=fabric.first_interface)
    interfaces = [{"interfaceName": f"eth{number}", "network": name} for number, name in [(0, "default"), *extra]]
    annotations = {
        "networking.gke.io/default-interface": "eth0",
        "networking.gke.io/interfaces": json.dumps(interfaces),
    }
    mounts = dict.fromkeys(fabric.mounts + (fabric.sidecar.mounts if fabric.sidecar else ()))
    pod: Object = {
        "initContainers": [_plugin_wait(fabric, section, image)],
        "containers": [{"name": CONTAINER, "volumeMounts": _volume_mounts(fabric.mounts)}],
        "volumes": [_volume(mount) for mount in mounts],
        "tolerations": [tolerate("user-workload")],  # As on the A3 clusters that xpk builds.
    }
    if sidecar := fabric.sidecar:
        annotations[f"devices.gke.io/container.{sidecar.name}"] = "".join(f"- path: {at}\n" for at in sidecar.devices)
        pod["initContainers"].append(_sidecar(sidecar, section, fabric.plugin))
    return {"metadata": {"annotations": annotations}, "spec": pod}


def _plugin_wait(fabric: GpuFabric, section: KubernetesSection, image: str | None) -> Object:
    """Nothing holds a pod back for a DaemonSet, and on a new node the pod often comes first. limits.start bounds this.

    The installer copies many files in no order, so it is done only once their folders have stopped changing.
    """
    present = " && ".join(f"[ -r {path} ]" for path in fabric.plugin_files)
    mounts = tuple(mount for mount in fabric.mounts if any(path.startswith(mount.path) for path in fabric.plugin_files))
    folders = " ".join(mount.path for mount in mounts)
    script = f'until now=$(ls -lR {folders} 2>&1); {present} && [ "$now" = "$before" ]; do before=$now; sleep 3; done'
    # A ResourceQuota turns away a pod in which any container lacks what it counts.
    memory = {"memory": section.memory} if section.memory else {}
    resources = {"requests": memory | ({"cpu": section.cpu} if section.cpu else {}), "limits": memory}
    return {
        "name": PLUGIN_WAIT,
        "image": image,
        "command": ["/bin/sh", "-c", literal(script)],
        "resources": {key: value for key, value in resources.items() if value},
        "securityContext": {"allowPrivilegeEscalation": False},
        "volumeMounts": _volume_mounts(mounts),
    }


def _sidecar(sidecar: Sidecar, section: KubernetesSection, plugin: str) -> Object:
    """A native sidecar: Kubernetes ends it when the program ends, and the pod's result is the program's alone."""
    args = sidecar.args if section.gpudirect.args is None else section.gpudirect.args
    container: Object = {
        "name": sidecar.name,
        "image": section.gpudirect.image or f"{sidecar.repository}:{sidecar.tags[plugin]}",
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
