"""The keys of a suite file."""

from datetime import date
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from components.spec.base import Section
from components.spec.model import BenchmarkName


def _day(value: Any) -> date:
    try:
        return date.fromisoformat(str(value).strip())
    except ValueError:
        raise ValueError("expected a date, such as 2027-01-31") from None


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, dict) else value


Exclusions = Annotated[tuple[dict[str, Any], ...], BeforeValidator(_as_list)]


class SuiteEntry(Section):
    spec: str
    """A preset, file or URI. A relative path starts at the suite file's folder. An item may be just this."""
    name: BenchmarkName | None = None
    """The benchmark's name, by default the spec's. No two may have the same."""
    set: dict[str, Any] = Field(default_factory=dict)
    """Changes to the spec, with dotted or nested keys. They do not show in the name."""
    matrix: dict[str, Any] = Field(default_factory=dict)
    """A list of values for each key. Each combination is a benchmark, named like `llm-tiny@hardware.hosts=2`, with the
    keys in alphabetical order.
    """
    exclude: Exclusions = ()
    """Combinations to leave out. Each item gives a value, or a list of them, for some of the matrix's keys."""
    owner: str | None = None
    """Who looks after it. The digest and the dashboard show this."""
    muted_until: Annotated[date, BeforeValidator(_day)] | None = None
    """Through this day, in UTC, it runs and is recorded, but is listed last and does not count for the outcome."""


class SuiteFile(Section):
    format: Annotated[int, Field(ge=1, le=1)] = 1
    """The version of the suite format."""
    suite: BenchmarkName | None = None
    """The suite's name, by default the file's."""
    defaults: dict[str, Any] = Field(default_factory=dict)
    """Changes to every spec. An item's `set` wins over them, then the command's KEY=VALUE, and then the matrix."""
    matrix: dict[str, Any] = Field(default_factory=dict)
    """Further keys for every item's matrix. An item's own values for a key win."""
    exclude: Exclusions = ()
    """Combinations to leave out of every item."""
    parallel: Annotated[int, Field(ge=1, le=32)] = 4
    """The most benchmarks that run at once."""
    cron: str | None = None
    """When `meshmark suite apply` has it run, unless `--cron` says."""
    timezone: str | None = None
    """Likewise for `--timezone`."""
    benchmarks: tuple[SuiteEntry, ...] = ()
    """The items, in the order in which they start. They may give 1,000 benchmarks in all."""
