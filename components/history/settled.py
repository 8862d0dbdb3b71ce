"""What the gate had learned before the runs that it replays, in `history/NAME/settled/KEY.json`.

This is how a regression still fails after any number of runs. It is a cache: any writer's version is right, and without
it the gate starts from the oldest run that it reads.
"""

from contextlib import suppress

from pydantic import ValidationError

from components.history.index import Entry, Warn, history_folder
from components.history.statistics import Noise
from components.history.tracker import Point, Tracker
from components.store.blobs import Blobs, StoreError
from components.store.result import Stored


class Memory(Stored):
    level: list[tuple[str, float]]
    bad: list[tuple[str, float]]
    first_bad: str | None
    alarms: int
    carried: tuple[float, int]

    @classmethod
    def of(cls, tracker: Tracker) -> "Memory":
        carried = (tracker.carried.squares, tracker.carried.degrees)
        return cls(
            level=list(tracker.level),
            bad=list(tracker.bad),
            first_bad=tracker.first_bad,
            alarms=tracker.alarms,
            carried=carried,
        )

    def restore(self, tracker: Tracker) -> None:
        tracker.level, tracker.bad = [Point(*each) for each in self.level], [Point(*each) for each in self.bad]
        tracker.first_bad, tracker.alarms, tracker.carried = self.first_bad, self.alarms, Noise(*self.carried)


class Settled(Stored):
    format: int = 1
    through: tuple[str, str]  # The stamp and id of the last run that it covers.
    metrics: dict[str, Memory]

    def covers(self, entry: Entry) -> bool:
        return (entry.stamp, entry.run_id) <= self.through


def read_settled(blobs: Blobs, name: str, key: str, warn: Warn) -> Settled | None:
    try:
        return None if (data := blobs.read(_name(name, key))) is None else Settled.model_validate_json(data)
    except ValidationError:
        warn(f"{blobs.uri(_name(name, key))} was damaged, so the baseline was rebuilt from the latest runs.")
        return None


def settle(blobs: Blobs, name: str, through: Entry, metrics: dict[str, Memory]) -> None:
    settled = Settled(through=(through.stamp, through.run_id), metrics=metrics)
    with suppress(StoreError):
        blobs.write(_name(name, through.key), settled.model_dump_json().encode())


def unsettle(blobs: Blobs, name: str, entry: Entry) -> None:
    """Makes the gate look at this run again."""
    settled = read_settled(blobs, name, entry.key, lambda _: None)
    if settled and settled.covers(entry):
        blobs.remove(_name(name, entry.key))


def _name(name: str, key: str) -> str:
    return f"{history_folder(name, 'settled')}/{key}.json"
