from types import SimpleNamespace

from components.core.errors import UnavailableError
from components.run.pace import Lease


def renewals(answer, *, looks):
    """The times at which a step that looks every 10 s asks the target to renew a lease of 100 s."""
    now, asked = [0], []

    def renew(_):
        asked.append(now[0])
        return answer(now[0])

    lease = Lease(SimpleNamespace(renew=renew), SimpleNamespace(name="g"), length_s=100, clock=lambda: now[0])
    for now[0] in range(0, 10 * looks, 10):
        lease.keep()
    return asked


def test_a_lease_is_renewed_five_times_in_its_length():
    assert renewals(lambda _: True, looks=10) == [0, 20, 40, 60, 80]


def test_a_gang_that_is_not_all_there_is_tried_at_every_look():
    assert renewals(lambda now: now >= 30, looks=7) == [0, 10, 20, 30, 50]


def test_a_refusal_is_said_once_and_tried_again(capsys):
    def refuse(_):
        raise UnavailableError("Forbidden.")

    assert renewals(refuse, looks=5) == [0, 20, 40]
    assert capsys.readouterr().out == "Could not move the deadline of g: Forbidden.\n"
