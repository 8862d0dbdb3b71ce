"""Results as flat rows, for spreadsheets and BigQuery."""

import csv
import json
from collections.abc import Container, Iterable
from typing import Any, TextIO

from components.history.index import parse_time
from components.history.key import comparison_key, in_baseline
from components.history.metrics import METRICS
from components.history.scaling import total_devices, total_hosts
from components.reports.facts import one_line
from components.store.result import Result

_ENVIRONMENT = ("image", "commit", "jax", "device_kind")
# The same for every export, so that one can be appended to the table that an earlier one made.
COLUMNS = (
    *("name", "time", "run_id", "outcome", "drill", "accepted", "comparison_key", "accelerator", "hosts", "devices"),
    *("restarts", *METRICS, *_ENVIRONMENT, "reason", "report"),
)

Row = dict[str, Any]


def export_row(result: Result, accepted: Container[str]) -> Row:
    row = {
        **result.metrics,
        **{name: str(result.environment[name]) for name in _ENVIRONMENT if result.environment.get(name)},
        "name": result.name,
        "time": f"{parse_time(result.ended_at):%Y-%m-%dT%H:%M:%S.%fZ}",
        "run_id": result.run_id,
        "outcome": result.outcome.value,
        "drill": result.drill,
        "accepted": result.run_id in accepted,
        "comparison_key": comparison_key(result) if in_baseline(result) else None,
        "accelerator": result.hardware.get("name"),
        "hosts": total_hosts(result),
        "devices": total_devices(result),
        "restarts": result.restarts,
        "reason": result.reason,
        "report": result.report,
    }
    return {column: row.get(column) for column in COLUMNS}


def write_json_lines(rows: Iterable[Row], file: TextIO) -> None:
    for row in rows:
        file.write(json.dumps({name: value for name, value in row.items() if value is not None}) + "\n")


def write_csv(rows: Iterable[Row], file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(COLUMNS)
    writer.writerows([_cell(row[column]) for column in COLUMNS] for row in rows)


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, str):
        return value
    text = one_line(value)  # BigQuery refuses a line break in a field unless it is told to expect one.
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text  # A spreadsheet would run it as a formula.
