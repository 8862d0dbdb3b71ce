"""The few lines of shell that run in a host's container, and then start the program."""

from collections.abc import Sequence

from components.core.clients.kubernetes.objects import literal
from components.spec.kubernetes import KubernetesSection
from components.spec.model import Spec
from components.targets.base import Gang
from components.targets.before_program import access_lines
from components.targets.kubernetes.gpudirect import DRIVER_LIBRARIES, fabric_in_use
from components.targets.program_start import expiry_lines, start_program

# Starts the termination message of a container whose program was never started.
ERROR_PREFIX = "meshmark: "


def entrypoint(spec: Spec, section: KubernetesSection, gang: Gang, *, first: Sequence[str] = ()) -> list[str]:
    """A container's `command`. The program goes in `args`, so the shell never reads the user's text."""
    fabric = fabric_in_use(spec, section)
    given = [*gang.env, *spec.host_secrets]
    account = f"{section.namespace}/{section.service_account or 'default'}"
    lines = [
        f'refuse() {{ echo "{ERROR_PREFIX}$1" >&2; echo "{ERROR_PREFIX}$1" >/dev/termination-log; exit 1; }}',
        # In a subshell, so that no variable of the user's changes.
        *("(", *expiry_lines(gang), ") || exit"),
        'command -v "$1" >/dev/null || refuse "the image has no program $1"',
        *(access_lines(spec, gang, pod=account) if section.cluster or spec.cloud.project else ()),
        *first,
    ]
    if spec.machines.platform == "gpu" and not fabric and "LD_LIBRARY_PATH" not in given:
        lines.append(f'export LD_LIBRARY_PATH="${{LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}}{DRIVER_LIBRARIES}"')
    if fabric and fabric.profile:
        # NCCL_NET and the spec's own settings outlast the profile's.
        own = dict.fromkeys(name for name in ["NCCL_NET", *given] if name.startswith(("NCCL_", "CUDA_", "LD_")))
        kept = " ".join(f'"{name}=${name}"' for name in own)
        lines.append(f'set -- env {kept} "$@"')
        lines.append(f'[ -r {fabric.profile} ] || refuse "the node\'s NCCL installer has not written {fabric.profile}"')
        lines.append(f". {fabric.profile}")
    script = "\n".join([*lines, start_program(spec, otherwise='exec "$@"')])
    return ["/bin/bash" if fabric and fabric.profile else "/bin/sh", "-c", literal(script), "meshmark"]
