"""Retries with back-off, and time limits, for calls to stores and APIs."""

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from components.core.errors import MeshmarkError, ServiceError

T = TypeVar("T")

TIMEOUT_S = 120.0
RESTARTS = 3
_LONGEST_PAUSE_S = 10
_log = logging.getLogger(__name__)


def with_retries(call: Callable[[], T], *, transient: Callable[[BaseException], bool], timeout_s: float = 0) -> T:
    """Calls until it works, an error is not `transient`, or the time is up; then raises the last error."""
    import tenacity

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(transient),
        wait=tenacity.wait_random_exponential(multiplier=0.25, max=15),
        stop=tenacity.stop_after_delay(timeout_s or TIMEOUT_S),
        reraise=True,
    )(call)


class Caller:
    """The loop of every service's client. Before the first answer, an error more likely means a wrong address."""

    def __init__(self, timeout_s: float = 0, *, first_timeout_s: float = 0) -> None:
        self._timeout_s, self._first_timeout_s = timeout_s, first_timeout_s or timeout_s
        self.has_answered = False

    def call(
        self,
        request: Callable[[], T],
        explain: Callable[[Exception], Exception] = lambda error: error,
        timeout_s: float = 0,
    ) -> T:
        """`explain` turns a library's error into a sentence. A transient ServiceError is tried again."""

        def once() -> T:
            try:
                return request()
            except Exception as error:
                raise explain(error) from None

        def waited_out(error: BaseException) -> bool:
            if is_transient := isinstance(error, ServiceError) and error.transient:
                time.sleep(min(getattr(error, "retry_after_s", 0), _LONGEST_PAUSE_S))
            return is_transient

        usual_s = self._timeout_s if self.has_answered else self._first_timeout_s
        answer = with_retries(once, transient=waited_out, timeout_s=timeout_s or usual_s)
        self.has_answered = True
        return answer


def within(seconds: float, call: Callable[[], T], *, otherwise: Callable[[], T]) -> T:
    """For a call that cannot be given a time limit. A late one is left to end in its thread."""
    done: Future[T] = Future()

    def work() -> None:
        try:
            done.set_result(call())
        except Exception as error:
            done.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return done.result() if wait([done], seconds).done else otherwise()


def restarting_on_error(work: Callable[[], T]) -> T:
    """For errors that nobody foresaw. The last one is raised."""
    for _ in range(RESTARTS):
        try:
            return work()
        except MeshmarkError:
            raise
        except Exception:
            _log.exception("meshmark broke.")
    return work()
