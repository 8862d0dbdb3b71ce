"""Messages for a Slack incoming webhook, or for anything that takes the same JSON."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from components.core.errors import TRANSIENT_STATUSES, ServiceError
from components.core.retry import Caller
from components.store.result import Result
from components.store.suite_result import SuiteResult

# Block Kit's limits on the text of a header and of a section.
_LONGEST_HEADER = 150
_LONGEST_SECTION = 3000
_REQUEST_TIMEOUT_S = 5.0
_TIMEOUT_S = 10.0
_FIX = "Check the URL in the secret behind alerts.webhook. The next run tries again."


def slack_message(headline: str, result: Result, missed: Sequence[str] = ()) -> dict[str, Any]:
    """Users' text travels as `plain_text`, in which Slack sees no mention, link or formatting."""
    where = f"Run {result.run_id}" + (f". Report: {result.report}" if result.report else "")
    where += "".join(f"\nAn earlier alert failed: {each}" for each in missed)
    return {
        # For notifications, and for services that ignore blocks.
        "text": _escaped(f"{headline}\n{result.reason}", _LONGEST_SECTION) + f"\n{_escaped(where, _LONGEST_SECTION)}",
        "mrkdwn": False,
        "unfurl_links": False,
        "blocks": [
            {"type": "header", "text": _plain(headline, _LONGEST_HEADER)},
            {"type": "section", "text": _plain(result.reason or result.outcome, _LONGEST_SECTION)},
            {"type": "context", "elements": [_plain(where, _LONGEST_SECTION)]},
        ],
    }


def digest_message(result: SuiteResult, sections: Sequence[tuple[str, list[str]]]) -> dict[str, Any]:
    """Each section has a title and lines."""
    headline, where = f"{result.suite}: {result.reason}", f"Run {result.run_id}. Digest: {result.report}"
    texts = [_listed("Warning", result.notes)] * bool(result.notes) + [
        *(_listed(title, lines) for title, lines in sections)
    ]
    return {
        "text": "\n\n".join(_escaped(text, _LONGEST_SECTION) for text in (headline, *texts, where)),
        "mrkdwn": False,
        "unfurl_links": False,
        "blocks": [
            {"type": "header", "text": _plain(headline, _LONGEST_HEADER)},
            *({"type": "section", "text": _plain(text, _LONGEST_SECTION)} for text in texts),
            {"type": "context", "elements": [_plain(where, _LONGEST_SECTION)]},
        ],
    }


def _listed(title: str, lines: list[str]) -> str:
    """As many whole lines as a section holds."""
    sizes = accumulate(len(_escaped(line, _LONGEST_SECTION)) + 1 for line in lines)
    kept = sum(size < _LONGEST_SECTION - 100 for size in sizes)
    return "\n".join([title, *lines[:kept], *[f"And {len(lines) - kept} more lines."] * (kept < len(lines))])


def post(url: str, message: dict[str, Any]) -> None:
    """Raises UnavailableError, whose message never holds the URL."""
    import requests

    def send() -> None:
        with requests.post(
            url.strip(), json=message, timeout=_REQUEST_TIMEOUT_S, allow_redirects=False, stream=True
        ) as reply:
            if (status := reply.status_code) >= 300:
                fix = "It is busy or down. The next run tries again." if status in TRANSIENT_STATUSES else _FIX
                after = reply.headers.get("Retry-After", "")
                error = ServiceError(f"The webhook answered with status {status}. {fix}", status, retry_after=after)
                error.transient &= error.retry_after_s < _TIMEOUT_S
                raise error

    def explain(error: Exception) -> Exception:
        # A reply that timed out may have been posted, so it is left for the next run to mention.
        problem = f"The webhook could not be reached ({type(error).__name__}). {_FIX}"
        is_known = isinstance(error, requests.RequestException | ValueError)
        return ServiceError(problem, transient=isinstance(error, requests.ConnectionError)) if is_known else error

    Caller(_TIMEOUT_S).call(send, explain)


def _plain(text: str, most: int) -> dict[str, Any]:
    return {"type": "plain_text", "text": _escaped(text, most), "emoji": False}


def _escaped(text: str, most: int) -> str:
    """Slack reads `<!channel>` and `<url|label>` unless these three characters are entities."""
    escaped = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    if len(escaped) <= most:
        return escaped
    cut = escaped[: most - 1]
    return (cut.rpartition("&")[0] if "&" in cut[-4:] and not cut.endswith(";") else cut) + "…"
