"""What a host runs on, as shell finds it before a user's program starts, and as it is read back from the log."""

import re
import shlex
from collections.abc import Sequence

from components.contracts.logs import ENVIRONMENT_PREFIX

_PYTHON = re.compile(r"(?<![^\s;&|(])(?:[\w./-]*/)?python[\d.]*(?!\S)")
# It prints fields of NAME=VALUE. A package's version is in the name of its folder, so no Python has to run.
_SCRIPT = r"""(
tell() {{ line="$line{tab}$1=$2"; }}
line={prefix}
while IFS=: read -r name value; do
  case $name in
    'model name'*) tell processor "$value"; break;;
    'CPU part'*) tell processor "Arm part$value"; break;;
  esac
done </proc/cpuinfo
IFS=: read -r name value </proc/driver/nvidia/version && tell driver "$value"
python=$(command -v {python}) && root=${{python%/bin/*}} && version=${{python##*/}} || root=/usr/local
case $version in python*.*) ;; *) version='python3*';; esac
[ "$root" != /usr ] || root=/usr/local
IFS=:
for folder in $PYTHONPATH "$root"/lib/$version/*-packages; do
  for name in jax jaxlib libtpu nvidia_nccl_cu; do
    for found in "$folder/$name"-[0-9]*.dist-info "$folder/$name"[0-9][0-9]-[0-9]*.dist-info; do
      [ ! -d "$found" ] || {{ found=${{found%.dist-info}}; tell "$name" "${{found##*-}}"; }}
    done
  done
done
for found in /usr/lib/*/libnccl.so.*.*.*; do [ ! -f "$found" ] || tell nccl "${{found##*.so.}}"; done
printf '%s\t\n' "$line" >&3
) 3>&2 2>/dev/null"""


def environment_script(command: str | Sequence[str]) -> str:
    """It looks at the packages of the Python that the command names, or else of `python3`."""
    named = _PYTHON.search(command if isinstance(command, str) else " ".join(command))
    python = shlex.quote(named[0] if named else "python3")
    return _SCRIPT.format(prefix=ENVIRONMENT_PREFIX.strip(), tab="\t", python=python)


def read_environment(text: str) -> dict[str, str]:
    """Of several values for one name the first stands, as it does on Python's path."""
    facts: dict[str, str] = {}
    for field in text.removeprefix(ENVIRONMENT_PREFIX).split("\t"):
        name, _, value = field.partition("=")
        if value.strip():
            facts.setdefault("nccl" if name == "nvidia_nccl_cu" else name, value.strip())
    return facts
