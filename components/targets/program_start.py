"""The shell with which a container starts its program, and holds it to the gang's expiry."""

from components.spec.model import Spec
from components.targets.base import Gang
from trainer.observer.host import DESCRIPTOR

_GRACE_S = 30
# A container runtime holds output back until its newline comes, and a progress bar writes only carriage returns. So
# `tr` makes a line of each drawing. The container ends with this shell, so the shell stays until `tr` has passed on the
# program's last lines, but not for a process that the program has left behind.
_THROUGH_TR = r"""meshmark_pipe=/dev/shm/meshmark-$$
{ command -v tr && mkfifo "$meshmark_pipe"; } >/dev/null 2>&1 || exec "$@" 2>&1
(trap '' HUP TERM; exec $(command -v stdbuf >/dev/null && echo stdbuf -oL) tr '\r' '\n' <"$meshmark_pipe") &
meshmark_tr=$!
exec 3>"$meshmark_pipe"
rm -f "$meshmark_pipe"
! env --default-signal true 2>/dev/null || set -- env --default-signal=INT,QUIT "$@"
"$@" >&3 2>&3 3>&- &
program=$!
exec 3>&-
for name in HUP INT QUIT TERM USR1 USR2; do trap "signalled=1; kill -$name $program 2>/dev/null" "$name"; done
while signalled=; wait "$program" 2>/dev/null; code=$?; [ "$signalled" ]; do :; done
trap '' HUP INT QUIT TERM USR1 USR2
(sleep 2; kill -KILL "$meshmark_tr") >/dev/null 2>&1 &
timer=$!
wait "$meshmark_tr" 2>/dev/null
kill -KILL "$timer" 2>/dev/null
exit $code"""


def expiry_lines(gang: Gang) -> list[str]:
    """For a script that defines `refuse MESSAGE`, is not process 1, and ends with the program."""
    timer = f'sleep "$left" && kill -TERM $$ && sleep {_GRACE_S} && kill -KILL $$'
    return [
        f"left=$(({int(gang.expires_at)} - $(date +%s)))",
        '[ "$left" -gt 0 ] || refuse "the run has expired"',
        # The outer shell exits at once, so that the program has no child that it did not start.
        f"( ({timer}) </dev/null >/dev/null 2>&1 & )",
    ]


def start_program(spec: Spec, *, otherwise: str) -> str:
    """The end of a script whose arguments are the program. The built-in trainer draws no bar, and gets `otherwise`."""
    # The observer keeps a stream to itself, so that the runtime never joins its lines to the program's.
    return f"exec {DESCRIPTOR}>&2\n{_THROUGH_TR}" if spec.workload.kind == "command" else otherwise
