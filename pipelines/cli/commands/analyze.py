"""`meshmark analyze`."""

import sys
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from components.errors import BadInputError
from components.text import decode_text
from pipelines.cli.common import JsonOption, print_json
from pipelines.cli.tables import print_table, warn

if TYPE_CHECKING:
    from components.history.analyze import JudgedRow
    from components.spec.gate import Gate

commands = typer.Typer()
_LARGEST_FILE = 256 << 20
_MOST_WARNINGS = 10


@commands.command(rich_help_panel="Read results")
def analyze(
    file: Annotated[str, typer.Argument(metavar="FILE.csv", help="One row for each run; `-` reads standard input.")],
    name_column: Annotated[str, typer.Option(help="Names the benchmark; '' if the file holds only one.")] = "name",
    time_column: Annotated[str, typer.Option(help="Dates, or numbers that grow, such as build numbers.")] = "time",
    metric: Annotated[str, typer.Option(help="The column to judge.")] = "step_time_s",
    better: Annotated[
        Literal["lower", "higher"] | None, typer.Option(help="For a metric that is not meshmark's. By default lower.")
    ] = None,
    tolerance: Annotated[float | None, typer.Option(help="As the spec's gate.tolerance.")] = None,
    min_runs: Annotated[int | None, typer.Option(help="As the spec's gate.min_runs.")] = None,
    decimal: Annotated[Literal["point", "comma"] | None, typer.Option(help="If numbers leave it open.")] = None,
    dates: Annotated[
        Literal["day-first", "month-first", "year-first"] | None, typer.Option(help="If dates leave it open.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Replay the gate over past results from anywhere. Each row is judged from it and earlier rows alone."""
    from components.history.analyze import Layout, judge_rows, lookalike_names
    from components.history.metrics import metric as known_metric
    from components.history.sheet import column_key

    lower_is_better = known_metric(column_key(metric)).lower_is_better if better is None else better == "lower"
    if lower_is_better is None:
        warn(f"Taking a lower {metric} to be better. Say which with --better lower or --better higher.")
    layout = Layout(
        name=name_column,
        time=time_column,
        metric=metric,
        lower_is_better=lower_is_better is not False,
        decimal=decimal,
        dates=dates,
    )
    source = "Standard input" if file == "-" else file
    rows = judge_rows(_decoded(_read(file), source), source, layout, _gate(tolerance=tolerance, min_runs=min_runs))
    for warning in islice(lookalike_names(rows), _MOST_WARNINGS):
        warn(warning)
    if left_out := sum(row.finding is None for row in rows):
        warn(f"{left_out} of {len(rows)} rows have no sound measurement, and were left out of the baseline.")
    if as_json:
        print_json([_to_json(row) for row in rows])
    else:
        _print_findings(rows)


def _gate(**flags: float | None) -> "Gate":
    from pydantic import ValidationError

    from components.spec.gate import Gate

    try:
        return Gate.model_validate({name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        problem = error.errors()[0]
        raise BadInputError(f"--{problem['loc'][0]}".replace("_", "-") + f": {problem['msg']}.") from None


def _read(file: str) -> bytes:
    try:
        with sys.stdin.buffer if file == "-" else Path(file).expanduser().open("rb") as stream:
            data = stream.read(_LARGEST_FILE + 1)
    except (OSError, RuntimeError) as error:  # The second is for a `~name` that is nobody's.
        raise BadInputError(f"Cannot read {file}: {getattr(error, 'strerror', 'No such home folder')}.") from None
    if len(data) > _LARGEST_FILE:
        raise BadInputError(f"{file} is larger than the limit of {_LARGEST_FILE >> 20} MiB. Split it by benchmark.")
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise BadInputError(f"{file} is a workbook or an archive. Save or unpack it as CSV.")
    return data


def _decoded(data: bytes, source: str) -> str:
    """Excel's plain CSV is in the Windows code page. Taking the wrong one can garble a name, but never a number."""
    try:
        return decode_text(data, source)
    except BadInputError:
        if b"\0" in data or not data.decode(errors="ignore").isascii():  # Damaged Unicode, or two encodings in one.
            raise
    warn(f"{source} is not UTF-8, and was read as Windows-1252. If names look wrong, save it as UTF-8.")
    return decode_text(data.decode("cp1252", errors="backslashreplace").encode(), source)


def _to_json(row: "JudgedRow") -> dict[str, Any]:
    finding = row.finding
    return {
        "name": row.name,
        "time": row.time,
        "regressed": row.regressed,
        "status": finding.status if finding else "skipped",
        "value": row.value,
        **{name: getattr(finding, name, None) for name in ("baseline", "change", "interval", "since")},
        "reason": row.reason,
    }


def _print_findings(rows: list["JudgedRow"]) -> None:
    from components.history.tracker import Status

    notable = [
        (row.name, row.time, row.finding.status, row.reason)
        for row in rows
        if row.finding and row.finding.status not in (Status.LEARNING, Status.STEADY)
    ]
    if notable:
        print_table(("Name", "Time", "Status", "Reason"), notable)
    names = len({row.name for row in rows})
    learning = sum(bool(row.finding and row.finding.status is Status.LEARNING) for row in rows)
    print(
        f"{sum(row.regressed for row in rows):,} of {len(rows):,} runs regressed, in {names:,} "
        f"benchmark{'s' * (names != 1)}. {learning:,} had too little history to be judged."
    )
