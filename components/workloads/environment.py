"""The line with which a host marks the start of a user's program, and names its processor and its GPU driver."""

from components.core.logs import ENVIRONMENT_PREFIX

_TAB = "\t"
# It prints fields of NAME=VALUE.
ENVIRONMENT_SCRIPT = rf"""(
tell() {{ line="$line{_TAB}$1=$2"; }}
line={ENVIRONMENT_PREFIX.strip()}
while IFS=: read -r name value; do
  case $name in
    'model name'*) tell processor "$value"; break;;
    'CPU part'*) tell processor "Arm part$value"; break;;
  esac
done </proc/cpuinfo
IFS=: read -r name value </proc/driver/nvidia/version && tell driver "$value"
printf '%s\t\n' "$line" >&3
) 3>&2 2>/dev/null"""


def read_environment(text: str) -> dict[str, str]:
    fields = (field.partition("=") for field in text.removeprefix(ENVIRONMENT_PREFIX).split(_TAB))
    return {name: value.strip() for name, _, value in fields if value.strip()}
