"""Why a process failed, by how it ended and by what it said last. Earlier lines tell of trouble that it survived."""

import re
import signal
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from components.core.text import without_colours
from components.run.host_progress import AT_EXIT, EXCEPTION, HostProgress, starts_an_error
from components.store.attempts import Cause

_COLLECTIVE = r"\b(collective|rendezvous|all.?reduce|all.?gather|reduce.?scatter|all.?to.?all|nccl|megascale)"
# What JAX's coordination service, Gloo, NCCL and libtpu say when another host has gone.
_PEER_GONE = re.compile(
    r"coordination.?service.*(error|fail|unavailable|abort)|(error|fail|unavailable|abort).*coordination.?service"
    r"|distributed service detected|another task died|heartbeat timeout"
    r"|barrier (has )?(failed|timed)"
    r"|gloo.*(fail|closed|reset|timed out|error)|nccl.*remote|remote process exited|slice_failure"
    # A collective's time-out is that of a host that waited.
    rf"|{_COLLECTIVE}.*(time.?out\b|timed out)"
    rf"|(time.?out\b|timed out|deadline_exceeded).*{_COLLECTIVE}"
    r"|((Xla|Jax)RuntimeError|Dist\w+Error).*(connection (closed|reset) by peer|socket closed)",
    re.IGNORECASE,
)
# Any client may say this, and often tries again. So it counts only in the very last line.
_CONNECTION_LOST = re.compile(r"connection (closed|reset) by peer|socket closed", re.IGNORECASE)
_OUT_OF_MEMORY = re.compile(
    r"RESOURCE_EXHAUSTED.*(memory|allocat|hbm)|out of memory|MemoryError|bad_alloc", re.IGNORECASE
)
# What libtpu and CUDA say when another process holds the device.
_DEVICE_BUSY = re.compile(
    r"(\b(lib)?tpu|\bcuda|\bgpu|/dev/(vfio|accel|nvidia)).*(resource busy|already in use by|busy or unavailable)"
    r"|CUDA_ERROR_DEVICE_UNAVAILABLE|cudaErrorDevicesUnavailable|libtpu multi-process lockfile",
    re.IGNORECASE,
)
# What CUDA, NVIDIA's driver and libtpu say of a broken device or link.
_HARDWARE_FAULT = re.compile(
    r"uncorrectable|double.bit ecc|fallen off the bus|gpu is lost|\bXid\b.*\b(48|6[234]|7[49]|9[45]|119|120)\b"
    r"|hardware (fault|failure|error)|\b(ici|nvlink).{,40}\b(down|error|failure)\b",
    re.IGNORECASE,
)
# Errors that a lost peer may also cause, without saying so.
_RUNTIME = re.compile(r"NCCL|(Xla|Jax)RuntimeError|UNAVAILABLE|DEADLINE_EXCEEDED")
_MISTAKE = re.compile(r"(Key|Type|Attribute|Name|Index|Import|ModuleNotFound|Syntax)Error")  # Whatever its words are.
_HARMLESS = re.compile(r"[IW]\d{4} |.{0,40}(: [IW] |\b(DEBUG|INFO|WARN|WARNING)\b)")
# A process does not get these for losing a peer or for want of a device.
_FAULTS = {128 + number for number in (signal.SIGSEGV, signal.SIGBUS, signal.SIGFPE, signal.SIGILL)}
_RECENT_S = 120.0  # What a host said earlier than this before its end is not why it ended.
_LONGEST_LINE = 2000


class Diagnosis(NamedTuple):
    cause: Cause | None  # None: it only lost a peer.
    text: str = ""  # The line that shows it.
    may_follow_a_peer: bool = False


def diagnose_crash(seen: HostProgress, exit_code: int | None, ended_at: float) -> Diagnosis:
    if seen.error:
        return _judged([seen.error.message.strip()], seen)
    since_step = [*seen.errors, *list(seen.tail)[max(0, len(seen.tail) - seen.lines_since_step) :]]
    recent = (without_colours(line.text)[:_LONGEST_LINE] for line in since_step if line.time > ended_at - _RECENT_S)
    lines = [line for line in recent if line.strip() and (EXCEPTION.match(line) or not _HARMLESS.match(line))]
    headlines = [index for index, line in enumerate(lines) if starts_an_error(line)]
    if not headlines:
        words = _judged(lines[-1:], seen) if lines and exit_code not in _FAULTS else Diagnosis(Cause.ERROR)
        return words._replace(may_follow_a_peer=words.may_follow_a_peer or any(map(_PEER_GONE.search, lines)))
    # What goes wrong as Python exits comes after the error that ended it.
    at_exit = next((at for at in range(headlines[0] + 1, len(lines)) if lines[at].startswith(AT_EXIT)), len(lines))
    lines, headlines = lines[:at_exit], [at for at in headlines if at < at_exit]
    # A program that raises often complains about its peers as it exits, so its own error comes first.
    messages = [lines[start:end] for start, end in zip(headlines, [*headlines[1:], None], strict=True)]
    own = (each for each in reversed(messages) if not (_PEER_GONE.search(each[0]) or _CONNECTION_LOST.search(each[0])))
    faults = (each for each in messages if _HARDWARE_FAULT.search(each[0]))  # Further errors follow from one.
    return _judged(next(chain(faults, own), messages[-1]), seen)


def _judged(message: Sequence[str], seen: HostProgress) -> Diagnosis:
    """`message` is a first line, and whatever followed it."""
    first = message[0].strip()
    if _MISTAKE.match(first):
        return Diagnosis(Cause.ERROR, first)
    if _HARDWARE_FAULT.search(first):
        return Diagnosis(Cause.HARDWARE_FAULT, first)
    if _PEER_GONE.search(first) or (len(message) == 1 and _CONNECTION_LOST.search(first)):
        return Diagnosis(None)
    if _CONNECTION_LOST.search(first):
        return _judged(message[-1:], seen)
    if _OUT_OF_MEMORY.search(first):
        return Diagnosis(Cause.OUT_OF_MEMORY, first)
    if _DEVICE_BUSY.search(first) and (seen.step is None or seen.may_have_only_loaded):
        return Diagnosis(Cause.DEVICE_BUSY, first)
    return Diagnosis(Cause.ERROR, first, may_follow_a_peer=bool(_RUNTIME.search(first)))
