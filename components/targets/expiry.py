"""Shell with which a container holds its program to the gang's expiry, whatever became of the pipeline."""

from components.targets.base import Gang

_GRACE_S = 30


def expiry_lines(gang: Gang) -> list[str]:
    """For a script that defines `refuse MESSAGE`, is not process 1, and ends with the program."""
    timer = f'sleep "$left" && kill -TERM $$ && sleep {_GRACE_S} && kill -KILL $$'
    return [
        f"left=$(({int(gang.expires_at)} - $(date +%s)))",
        '[ "$left" -gt 0 ] || refuse "the run has expired"',
        # The outer shell exits at once, so that the program has no child that it did not start.
        f"( ({timer}) </dev/null >/dev/null 2>&1 & )",
    ]
