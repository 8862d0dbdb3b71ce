"""One page for all benchmarks: what is red in each suite, and then their trends and scaling curves."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from markupsafe import Markup

from components.core.blobs.base import Blobs
from components.core.outcome import WORST_FIRST
from components.core.text import Warn
from components.gate.acceptance import accepted_runs
from components.gate.index import Entry, entries, read_results, up_to_now
from components.gate.scaling import scaling_curves
from components.reports.facts import hardware_text, headline
from components.reports.figures import scaling_figure, trend_figure
from components.reports.overview import experiments_of, overviews
from components.reports.pages import render_page
from components.store.result import MetricVerdict, Result

_STRIP_RUNS = 40
_MOST_KEYS = 16


@dataclass(frozen=True)
class _Card:
    latest: Result
    verdict: str
    hardware: str
    accepted: bool
    recent: Sequence[Entry]
    trends: list[tuple[str, MetricVerdict, Markup]]


def store_dashboard(blobs: Blobs, names: Sequence[str], title: str | None, warn: Warn) -> str:
    """Writes the page into the store, from where it links to each run's report, and says where it is."""
    name, store_link = (f"dashboards/{title}.html", "../") if title else ("dashboard.html", "")
    blobs.write(name, render_dashboard(blobs, names, warn, store_link).encode())
    return blobs.uri(name)


def render_dashboard(blobs: Blobs, names: Sequence[str], warn: Warn, store_link: str | None = None) -> str:
    """Reads a few results for each benchmark, however many it has: each result carries its own trend.

    `store_link` leads from the page to the store, and is empty or ends in a slash.
    """
    warnings: list[str] = []
    cards: list[_Card] = []
    measured: list[Result] = []
    for name in names:
        listed = entries(blobs, name, warnings.append)
        past = up_to_now(listed) or listed
        latest_of_key = sorted({entry.key: entry for entry in past if entry.in_baseline}.values())[-_MOST_KEYS:]
        own = list(read_results(blobs, (entry.run_id for entry in latest_of_key), warnings.append))
        measured += own
        newest_first = sorted(past, key=lambda entry: (not entry.is_drill, entry), reverse=True)
        if latest := next(read_results(blobs, (entry.run_id for entry in newest_first[:5]), warnings.append), None):
            cards.append(_card(blobs, latest, own[-1] if own else latest, past))
    for warning in (warnings := list(dict.fromkeys(warnings))):
        warn(warning)
    cards.sort(key=lambda card: (WORST_FIRST.index(card.latest.outcome), not card.latest.comparison.is_suspect))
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
        overviews=overviews(blobs, [card.latest for card in cards]),
        experiments=experiments_of(blobs),
        store_link=store_link,
    )


def _card(blobs: Blobs, latest: Result, measured: Result, past: Sequence[Entry]) -> _Card:
    standings = measured.comparison.metrics
    return _Card(
        latest=latest,
        verdict=headline(latest.reason)[0],
        hardware=hardware_text(latest),
        accepted=latest.run_id in accepted_runs(blobs, latest.name),
        recent=past[-_STRIP_RUNS:],
        trends=[(name, each, figure) for name, each in standings.items() if (figure := trend_figure(name, each.trend))],
    )
