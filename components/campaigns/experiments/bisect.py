"""Finding the commits that made a benchmark slower, or the one that broke it.

Halving is quick and may go wrong, so it names nothing. A commit is named only after a full comparison with its parent.
Whatever that leaves unexplained is then looked for on either side of it.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from statistics import median
from typing import Protocol

from components.campaigns.experiments.ab import AB
from components.campaigns.experiments.commit_graph import CommitGraph
from components.campaigns.experiments.measurements import DoesNotRunError, Measure, Measurement
from components.campaigns.experiments.paired import SAME_WITHIN
from components.store.campaign import Criterion
from components.store.experiment_result import Verdict

_MOST_PAIRS_TO_HALVE = 3


@dataclass(frozen=True)
class Difference:
    """It is confirmed that `new` is worse than `old`."""

    old: str
    new: str
    ab: AB | None = None  # None if `new` is broken.

    @property
    def change(self) -> float:
        return self.ab.estimates[self.ab.leading].change if self.ab else math.inf

    def exceeds(self, parts: list["Difference"]) -> bool:
        """Whether it is surely larger than they are together."""
        most = math.prod(1 + each.ab.estimates[each.ab.leading].interval[1] for each in parts if each.ab)
        return self.ab is not None and 1 + self.ab.estimates[self.ab.leading].interval[0] > most


class _Test(Protocol):
    """Each method raises DoesNotRunError for a commit that cannot be judged."""

    def compare(self, old: str, new: str) -> Difference | None: ...

    def has_it(self, commit: str, difference: Difference) -> bool:
        """Whether a commit between the two is more like the new one."""

    def explains(self, part: Difference, whole: Difference) -> bool: ...


class _Slowdown:
    def __init__(self, measure: Measure, criteria: Mapping[str, Criterion], max_pairs: int) -> None:
        self._measure, self._criteria, self._max_pairs = measure, criteria, max_pairs

    def compare(self, old: str, new: str) -> Difference | None:
        ab = AB(old, new, self._criteria).run(self._measure, self._max_pairs)
        return Difference(old, new, ab) if ab.verdict is Verdict.SLOWER else None

    def has_it(self, commit: str, difference: Difference) -> bool:
        assert difference.ab is not None
        name, half = difference.ab.leading, math.log1p(difference.change) / 2
        ab = AB(commit, difference.old, self._criteria)  # The commit runs first, since it may not run at all.
        while True:
            ab.add_pair(self._measure)
            change = median([own - old for own, old in ab.logarithms(name)] or [half])
            # A spike can make one pair say anything, so a change far from both ends is repeated too.
            is_clear = difference.ab.estimates[name].noise < abs(change - half) * math.sqrt(len(ab.pairs))
            if (is_clear and abs(change - half) < 2 * half) or len(ab.pairs) == _MOST_PAIRS_TO_HALVE:
                return change > half

    def explains(self, part: Difference, whole: Difference) -> bool:
        assert whole.ab is not None
        least = max(SAME_WITHIN, whole.ab.criterion(whole.ab.leading).tolerance)
        return (1 + whole.change) / (1 + part.change) - 1 < least / 2


class _Breakage:
    def __init__(self, measure: Measure, bad: DoesNotRunError) -> None:
        self._measure, self._seen = measure, {bad.variant: list(bad.failures)}
        # If the bad commit fails the same way each time, a commit that fails in another way has another fault.
        ways = {each.failure for each in bad.failures}
        self._way = ways.pop() if len(ways) == 1 else None

    def compare(self, old: str, new: str) -> Difference | None:
        return Difference(old, new) if self._is_broken(new, times=2) and self._runs(old) else None

    def has_it(self, commit: str, difference: Difference) -> bool:
        return self._is_broken(commit, times=1)

    def explains(self, part: Difference, whole: Difference) -> bool:
        return True

    def _runs(self, commit: str) -> bool:
        """Twice in a row. Its first trial may have failed by chance."""
        first, second = self._trials(commit, 2)
        return not second.failure and not (first.failure and self._trials(commit, 3)[2].failure)

    def _is_broken(self, commit: str, *, times: int) -> bool:
        trials = self._trials(commit, times)
        if not all(each.failure for each in trials):
            return False
        if self._way and self._way not in (each.failure for each in trials):
            raise DoesNotRunError(commit, trials)
        return True

    def _trials(self, commit: str, count: int) -> list[Measurement]:
        seen = self._seen.setdefault(commit, [])
        while len(seen) < count:
            found = self._measure(commit)
            seen += [found] if found.metrics or found.failure else []
        return seen[:count]


class Bisection:
    """Its attributes say how far `run` got, also if that was cut short."""

    def __init__(self, graph: CommitGraph, good: str, bad: str, criteria: Mapping[str, Criterion]) -> None:
        self._graph, self._criteria = graph, criteria
        self.ends = AB(good, bad, criteria)
        self.is_broken = False  # Whether the bad end does not run at all.
        self.culprits: list[Difference] = []
        self.skipped: list[str] = []
        self._suspected = [(good, bad)]  # Ranges that may hold a culprit which has not been named.

    def run(self, measure: Measure, max_pairs: int) -> "Bisection":
        """Raises DoesNotRunError if the good end does not run, or if the bad end runs only at times."""
        good, bad = self.ends.a, self.ends.b
        try:
            differs = self.ends.run(measure, max_pairs).verdict is Verdict.SLOWER
            self._test: _Test = _Slowdown(measure, self._criteria, max_pairs)
        except DoesNotRunError as error:
            if error.variant != bad or self.ends.pairs:
                raise
            self.is_broken = differs = True
            self._test = _Breakage(measure, error)
        if differs or self.ends.verdict is not Verdict.INCONCLUSIVE:
            self._suspected.clear()
        if differs:
            self._search(self._graph.line(good, bad), Difference(good, bad, None if self.is_broken else self.ends))
        return self

    @property
    def candidates(self) -> list[str]:
        found = {commit for old, new in self._suspected for commit in self._graph.between(old, new)}
        found |= {each.new for each in self.culprits}
        return [commit for commit in self._graph.between(self.ends.a, self.ends.b) if commit in found]

    def _search(self, line: list[str], whole: Difference) -> None:
        """The line's ends are known to differ."""
        place = len(self._suspected)
        self._suspected.append((whole.old, whole.new))
        try:
            old, new = self._halve(line, whole)
            part = whole if (old, new) == (whole.old, whole.new) else self._test.compare(old, new)
        except DoesNotRunError:  # A commit that ran before has stopped running.
            return
        if part:
            self._name(part)
        is_explained = part is not None and self._test.explains(part, whole)
        sides = () if is_explained else (line[: line.index(old) + 1], line[line.index(new) :])
        if [side for side in sides if self._search_if_worse(side)] or part:
            self._suspected[place] = (whole.old, whole.old)

    def _halve(self, line: list[str], whole: Difference) -> tuple[str, str]:
        left = [commit for commit in line[1:-1] if commit not in self.skipped]
        old, new = whole.old, whole.new
        while left:
            commit = left[middle := len(left) // 2]
            try:
                if self._test.has_it(commit, whole):
                    new, left = commit, left[:middle]
                else:
                    old, left = commit, left[middle + 1 :]
            except DoesNotRunError as error:
                if error.variant != commit:
                    raise
                self.skipped.append(left.pop(middle))
        return old, new

    def _name(self, part: Difference) -> None:
        if part.old not in self._graph.parents(part.new):  # Those between were skipped.
            self._suspected.append((part.old, part.new))
            return
        self.culprits.append(part)
        named = len(self.culprits)
        for line in self._graph.merged_lines(part.new, part.old):
            self._search_if_worse(line)
        if (brought := self.culprits[named:]) and not part.exceeds(brought):  # The merge only brought them in.
            self.culprits.remove(part)

    def _search_if_worse(self, line: list[str]) -> bool:
        with suppress(DoesNotRunError):
            if len(line) > 1 and (difference := self._test.compare(line[0], line[-1])):
                self._search(line, difference)
                return True
        return False
