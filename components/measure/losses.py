"""Whether one host's loss ever stopped being a number."""

import math

from components.measure.samples import Report


class LossWatch:
    """Some JSON writers print NaN as null, and so do programs for the steps at which they have no loss.

    So a loss that was a number has failed once it stays null past the step at which the next number was due.
    """

    def __init__(self) -> None:
        self._not_finite_at: int | None = None
        self._step = 0
        self._distance = 0  # In steps, from the last number or from the start of the attempt.
        self._interval = 0  # The longest distance between two numbers, or 0 before the first.
        self._null_from: int | None = None
        self._longest_null = (0, 0)  # Of those that lasted until an attempt's end: its distance and its first step.
        self._null = (0, 0)

    def see_loss(self, loss: float, step: int | None = None) -> None:
        if self._not_finite_at is None and not math.isfinite(loss):
            self._not_finite_at = self._step if step is None else step

    def see(self, report: Report) -> None:
        step, last = report.step, self._step
        self._distance += step - last if step >= last else 1
        self._step = step
        if report.loss is not None:
            if not math.isfinite(report.loss):
                self.see_loss(report.loss)
            if self._distance > 1 or not self._interval:
                # Programs often print their first step besides every Nth, and that does not shorten the interval.
                from_start = step if self._distance > 1 and step - self._distance == 1 else 0
                self._interval = max(self._interval, self._distance, from_start, 1)
            self._distance, self._null_from, self._null = 0, None, (0, 0)
        elif report.loss_is_null and self._interval and self._distance:
            self._null_from = step if self._null_from is None else self._null_from
            self._null = (self._distance, self._null_from)

    def end_attempt(self) -> None:
        self._longest_null = max(self._longest_null, self._null)
        self._distance, self._null_from, self._null = 0, None, (0, 0)

    def failure(self) -> str | None:
        """The words that follow `The loss`."""
        if self._not_finite_at is not None:
            return f"was not finite at step {self._not_finite_at}"
        distance, first = self._longest_null
        if distance and distance >= self._interval:
            return f"turned to null, as some JSON writers print NaN, for good at step {first}"
        return None
