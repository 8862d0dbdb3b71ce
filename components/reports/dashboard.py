"""One page for all benchmarks: their latest outcomes, trends and scaling curves."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from markupsafe import Markup

from components.history.acceptance import accepted_runs
from components.history.comparison import Comparison
from components.history.index import Entry, Warn, entries, read_results
from components.history.scaling import scaling_curves
from components.outcome import Outcome
from components.reports.facts import hardware_text, headline
from components.reports.figures import scaling_figure, trend_figure
from components.reports.pages import render_page
from components.store.blobs import Blobs
from components.store.result import Result

WORST_FIRST = (
    Outcome.FAILED,
    Outcome.INVALID,
    Outcome.REGRESSED,
    Outcome.UNAVAILABLE,
    Outcome.CANCELLED,
    Outcome.PASSED,
)
_STRIP_RUNS = 40
_MOST_KEYS = 16


@dataclass(frozen=True)
class _Card:
    latest: Result
    verdict: str
    hardware: str
    accepted: bool
    recent: Sequence[Entry]
    trends: list[tuple[str, Markup]]


def store_dashboard(blobs: Blobs, names: Sequence[str], title: str | None, warn: Warn) -> str:
    """Writes the page into the store, from where it links to each run's report, and says where it is."""
    name, runs_link = (f"dashboards/{title}.html", "../runs") if title else ("dashboard.html", "runs")
    blobs.write(name, render_dashboard(blobs, names, warn, runs_link).encode())
    return blobs.uri(name)


def render_dashboard(blobs: Blobs, names: Sequence[str], warn: Warn, runs_link: str | None = None) -> str:
    """Reads a few results for each benchmark, however many it has: each result carries its own trend."""
    warnings: list[str] = []
    cards: list[_Card] = []
    measured: list[Result] = []
    for name in names:
        past = entries(blobs, name)
        latest_of_key = sorted({entry.key: entry for entry in past if entry.in_baseline}.values())[-_MOST_KEYS:]
        own = list(read_results(blobs, (entry.run_id for entry in latest_of_key), warnings.append))
        measured += own
        newest_first = sorted(past, key=lambda entry: (not entry.is_drill, entry), reverse=True)
        if latest := next(read_results(blobs, (entry.run_id for entry in newest_first[:5]), warnings.append), None):
            cards.append(_card(blobs, latest, own[-1] if own else latest, past))
    for warning in (warnings := list(dict.fromkeys(warnings))):
        warn(warning)
    cards.sort(key=lambda card: WORST_FIRST.index(card.latest.outcome))
    counts = Counter(card.latest.outcome.value for card in cards)
    return render_page(
        "dashboard.html",
        summary=", ".join(f"{count} {outcome}" for outcome, count in counts.items()) or "No runs yet",
        tone=next(iter(counts), ""),
        store=blobs.uri(),
        now=datetime.now(UTC).isoformat(),
        warnings=warnings,
        cards=cards,
        curves=[(curve, figure) for curve in scaling_curves(measured) if (figure := scaling_figure(curve))],
        runs_link=runs_link,
    )


def _card(blobs: Blobs, latest: Result, measured: Result, past: Sequence[Entry]) -> _Card:
    standings = Comparison.of(measured).metrics
    return _Card(
        latest=latest,
        verdict=headline(latest.reason)[0],
        hardware=hardware_text(latest),
        accepted=latest.run_id in accepted_runs(blobs, latest.name),
        recent=past[-_STRIP_RUNS:],
        trends=[(name, figure) for name, each in standings.items() if (figure := trend_figure(name, each.trend))],
    )
