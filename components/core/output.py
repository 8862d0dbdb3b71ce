"""Where the messages of the layers below go. Those only log: the command line and a step's entry choose the stream."""

import logging
import sys


class _Lines(logging.Handler):
    stream_name = "stderr"

    def emit(self, record: logging.LogRecord) -> None:
        stream = getattr(sys, "stderr" if record.levelno >= logging.WARNING else self.stream_name)
        try:
            stream.write(f"{self.format(record)}\n")
            stream.flush()
        except OSError:  # The work goes on when nobody is reading any more.
            return


_handler = _Lines()


def show_messages(stream_name: str) -> None:
    """Warnings always go to standard error."""
    _handler.stream_name = stream_name
    for logger in map(logging.getLogger, ("components", "pipelines")):
        logger.addHandler(_handler)
        logger.setLevel(logging.INFO)
        logger.propagate = False
