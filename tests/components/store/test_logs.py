from hypothesis import given
from hypothesis import strategies as st

from components.core.logs import LogLine
from components.store.attempts import Attempt
from components.store.logs import LogCopier, stored_lines
from components.store.run import Run
from tests.components.run.simulation import MemoryBlobs

texts = st.text(st.characters(exclude_characters="\n", exclude_categories=["Cs"]), max_size=8)


@given(st.lists(st.tuples(st.sampled_from(["write", "pull", "save", "catch_up"]), st.integers(0, 2), texts)))
def test_any_number_of_copiers_store_and_deliver_each_line_once(actions):
    attempt, log, seen = Attempt(Run(MemoryBlobs(), "run"), 0), [], [[], [], []]

    def read(cursor):
        lines = log[int(cursor or 0) :][:2]
        return lines, str(int(cursor or 0) + len(lines))

    copiers = [LogCopier(attempt, 0, read, sink.append) for sink in seen]
    for action, who, text in actions:
        if action == "write":
            log.append(LogLine(float(len(log)), text))
        else:
            getattr(copiers[who], action)()
        if action == "save":
            assert list(stored_lines(attempt, 0))[: len(seen[who])] == seen[who]
    for copier in copiers:
        while copier.pull():
            pass
        copier.save()

    assert list(stored_lines(attempt, 0)) == log
    assert seen == [log] * 3


def test_a_host_that_never_stops_writing_does_not_hold_up_the_reader():
    def read(cursor):
        return [LogLine(float(cursor or 0), "again")], str(int(cursor or 0) + 1)

    seen = []
    copier = LogCopier(Attempt(Run(MemoryBlobs(), "run"), 0), 0, read, seen.append)
    while copier.pull(until=10):
        pass

    assert len(seen) == 12
