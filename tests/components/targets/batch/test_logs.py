import math
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from components.core.errors import UnavailableError
from components.spec.load import load_spec
from components.targets.base import MAX_FOLLOWERS
from components.targets.batch.logs import JobLogs
from components.targets.batch.services import Logging
from tests.standins.batch import ON_BATCH, PROJECT
from tests.standins.cloud_logging import stamp
from trainer import records

JOB = {"name": f"projects/{PROJECT}/locations/l/jobs/j", "uid": "j-1", "createTime": stamp(time.time() - 3600)}


def open_logs(hosts, *, reads_per_minute=30, delay_s=0, **options):
    logging = Logging(load_spec("hello", ON_BATCH, site=""))
    options = {"stall_s": 86400, **options}
    return JobLogs(logging, JOB, hosts=hosts, reads_per_minute=reads_per_minute, delay_s=delay_s, **options)


def drain(logs, task, cursor=""):
    texts = []
    while True:
        lines, cursor = logs.read(task, cursor)
        if not lines:
            return texts, cursor
        texts += [line.text for line in lines]


@pytest.mark.parametrize("hosts", [1, 2, 32, 500])
def test_all_the_steps_together_keep_to_the_runs_share_of_the_quota(batch, clock, hosts):
    steps = min(hosts, MAX_FOLLOWERS)
    own = range(-(-hosts // MAX_FOLLOWERS))
    logs = open_logs(hosts)
    cursors, heard, written = dict.fromkeys(own, ""), {task: [] for task in own}, []
    for look in range(12):
        written.append(f"line {look}")
        for task in own:
            batch.logging.write(JOB, task, written[-1])
        logs.learn_ranks([hosts])  # One host never starts, so this goes on too.
        for task in own:
            texts, cursors[task] = drain(logs, task, cursors[task])
            heard[task] += texts
        clock.sleep(5)

    assert (len(batch.logging.calls) - 1) * steps <= 30 * clock.now / 60
    assert all(lines and lines == written[: len(lines)] for lines in heard.values())


def test_hosts_that_are_asked_about_together_share_requests(batch):
    for task in range(64):
        batch.logging.write(JOB, task, f"from {task}")
    logs = open_logs(64, reads_per_minute=300)
    logs._interval_s = logs._fresh_s = 600  # Nothing falls due again, however slow this machine is.

    with ThreadPoolExecutor(16) as threads:
        heard = list(threads.map(lambda task: drain(logs, task)[0], range(64)))

    assert heard == [[f"from {task}"] for task in range(64)]
    assert len(batch.logging.calls) <= 16


def test_a_line_that_arrives_late_and_lines_of_one_instant_are_each_read_once(batch):
    now, logs = time.time(), open_logs(1, reads_per_minute=1e6, delay_s=600)
    for text, age_s in [("a", 900), ("b", 900), ("d", 10)]:
        batch.logging.write(JOB, 0, text, at=now - age_s)
    batch.logging.fail("list", 429)
    first, cursor = drain(logs, 0)
    batch.logging.write(JOB, 0, "b2", at=now - 900)
    batch.logging.write(JOB, 0, "c", at=now - 20)

    assert first == ["a", "b"]
    assert drain(open_logs(1, reads_per_minute=1e6), 0, cursor)[0] == ["b2", "c", "d"]
    assert drain(logs, 0)[0] == ["a", "b", "b2"]


@pytest.mark.parametrize("task_id", ["{}-group0-{}", "task/{}-group0-{}/0/0"])
def test_a_task_gets_its_own_lines_under_either_form_of_its_id(batch, task_id):
    batch.logging.task_id = task_id
    for task in (1, 10):
        batch.logging.write(JOB, task, f"from {task}")

    assert drain(open_logs(1, reads_per_minute=1e6), 1)[0] == ["from 1"]


def test_a_record_is_still_a_record_after_batch_has_taken_its_json_apart(batch):
    sent = [records.Step(n=4, t=1.7e9, step=3, seconds=0.25), records.Joined(environment={"mesh": [2, 4], "é": 1e300})]
    for record in sent:
        batch.logging.write(JOB, 0, records.encode(record))

    texts = drain(open_logs(1, reads_per_minute=1e6), 0)[0]

    assert [*map(records.decode, texts)] == sent
    assert '{"mesh":[2,4],"é":1e+300}' in texts[1]


def test_a_step_is_fast_only_while_it_reads_other_steps_hosts(batch, clock):
    logs = open_logs(8)
    for task in range(3):
        drain(logs, task)
    assert clock.now == 4

    clock.sleep(600)
    drain(logs, 0)
    logs.learn_ranks([5])
    assert clock.now == 604 + 16


def test_of_the_steps_that_see_a_task_end_only_the_first_few_read_every_host(batch, clock):
    def requests_for_others(deleted_at):
        clock.now = 0.0
        logs = open_logs(8, is_saved=lambda: clock.now >= deleted_at)
        drain(logs, 0)
        logs.note_task_end(5)
        before = len(batch.logging.calls)
        drain(logs, 5)
        assert clock.now <= min(deleted_at + 4, 16)
        return len(batch.logging.calls) - before

    random.seed(0)
    assert 1 <= sum(requests_for_others(deleted_at=5) for _ in range(8)) <= 4
    assert requests_for_others(deleted_at=math.inf) == 1


def test_a_process_that_comes_to_close_the_run_gives_way_to_nobody(batch, clock):
    logs = open_logs(8)
    logs.note_task_end(5)
    drain(logs, 0)
    drain(logs, 5)
    assert clock.now == 2


def test_an_empty_page_is_not_the_last(batch):
    batch.logging.empty_pages, logs = 2, open_logs(1, reads_per_minute=1e6)
    for text in ("meshmark-host 0 vm", "no space left"):
        batch.logging.write(JOB, 0, text)

    logs.learn_ranks([0])

    assert logs.rank_lines[0].vm == "vm"
    assert drain(logs, 0)[0] == ["no space left"]
    assert logs.last_errors(0)[-1] == "no space left"


def test_more_lines_of_one_instant_than_fit_a_page_are_all_read(batch):
    batch.logging.page_size, now = 2, time.time()
    for text in "abcdefg":
        batch.logging.write(JOB, 0, text, at=now - 1)

    assert drain(open_logs(1, reads_per_minute=1e6), 0)[0] == [*"abcdefg"]


def test_reading_goes_on_where_a_refusal_stopped_it(batch, clock):
    batch.logging.page_size, logs = 2, open_logs(1)
    for text in "abcde":
        batch.logging.write(JOB, 0, text)

    lines, cursor = logs.read(0, "")
    batch.logging.quota = 0
    with pytest.raises(UnavailableError, match="Read requests per minute"):
        logs.read(0, cursor)
    batch.logging.quota = 60
    clock.sleep(2)

    assert ([line.text for line in lines], drain(logs, 0, cursor)[0]) == ([*"ab"], [*"cde"])
