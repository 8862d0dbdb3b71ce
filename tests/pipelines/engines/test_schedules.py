from pathlib import Path

import pytest

from components.spec.load import load_spec
from pipelines.engines import scheduling
from tests.steps import plan, spec_of

NIGHTLY = ("schedule", "create", "nightly.yaml", "--cron", "0 2 * * *")


def held(engine):
    """The engine's own records, by id."""
    return engine.recurring if "kfp" in engine.flag else engine.schedules


def test_a_dry_run_needs_no_server_no_credentials_and_no_site(command, monkeypatch):
    monkeypatch.delenv("KF_PIPELINES_ENDPOINT", raising=False)
    words = ("schedule", "create", "gke-cpu-hello", "--cron", "0 2 * * *", "--dry-run")

    (on_kfp,) = command(*words, "--engine=kfp")["schedules"]
    (on_vertex,) = command(*words, "--engine=vertex", "--timezone=asia/tokyo")["schedules"]

    request, schedule = on_kfp["request"], on_vertex["request"]["schedule"]
    assert request["trigger"] == {"cron_schedule": {"cron": "0 0 2 * * *"}}
    assert (request["no_catchup"], request["max_concurrency"]) == (True, "1")
    assert (schedule["cron"], schedule["allowQueueing"]) == ("TZ=Asia/Tokyo 0 2 * * *", False)
    assert schedule["maxConcurrentActiveRunCount"] == "1"
    assert [each[10:] for each in on_vertex["next_runs"]] == ["T02:00:00+09:00"] * 3
    components = (request["pipeline_spec"]["root"], *request["pipeline_spec"]["components"].values())
    tasks = [task for each in components for task in each.get("dag", {}).get("tasks", {}).values()]
    assert not any(task.get("cachingOptions") for task in tasks)
    assert "engine.steps_image is not set" in command.errors
    assert list(Path().iterdir()) == []


def test_created_twice_and_paused_it_is_one_schedule_that_resumes_with_no_backfill(engine, site, command):
    def listed():
        return [(row["cron"], row["paused"], len(row["next_runs"])) for row in command("schedule", "list", engine.flag)]

    assert command(*NIGHTLY, engine.flag)["schedules"][0]["action"] == "created"
    for _ in range(2):
        command("schedule", "pause", "nightly", engine.flag)
    assert command(*NIGHTLY[:-1], "30 4 * * SAT,SUN", engine.flag)["schedules"][0]["action"] == "updated"
    assert listed() == [("30 4 * * 0,6", True, 0)]

    command("schedule", "resume", "nightly", engine.flag)
    command("schedule", "delete", "nightly", engine.flag, "--dry-run")
    assert listed() == [("30 4 * * 0,6", False, 3)]
    (record,) = held(engine).values()
    assert record["no_catchup"] if "kfp" in engine.flag else record["catchUp"] is False

    assert "Did you mean nightly?" in command("schedule", "delete", "nightl", engine.flag, exit_code=2)["error"]
    command("schedule", "delete", "nightly", engine.flag)
    assert listed() == []
    assert all(getattr(engine, "orphaned", ()))


def test_resuming_on_kfp_does_not_start_the_last_run_that_was_missed(kfp, site, command):
    kfp.hold = True
    (made,) = command(*NIGHTLY, "--engine=kfp", "engine.service_account=runner")["schedules"]
    before = dict(kfp.recurring[made["id"]])
    command("schedule", "pause", "nightly", "--engine=kfp")
    kfp.fire(made["id"])
    kfp.fail("CreateRecurringRun", 503, after_effect=True)

    (resumed,) = command("schedule", "resume", "nightly", "--engine=kfp")["schedules"]

    assert kfp.runs == {}
    assert kfp.recurring == {resumed["id"]: before | {"recurring_run_id": resumed["id"]}}


def test_a_failed_update_keeps_the_old_schedule_and_a_retried_one_leaves_no_twin(engine, site, command):
    create = "CreateRecurringRun" if "kfp" in engine.flag else "create"
    command(*NIGHTLY, engine.flag)
    before = dict(held(engine))

    engine.fail(create, 403)
    command(*NIGHTLY, engine.flag, exit_code=4)
    assert held(engine) == before

    engine.fail(create, 503, after_effect=True)
    (made,) = command(*NIGHTLY, engine.flag)["schedules"]
    assert list(held(engine)) == [made["id"]]


def test_an_update_that_works_but_is_never_answered_leaves_only_the_old_schedule(engine, site, command):
    command(*NIGHTLY, engine.flag)
    before = dict(held(engine))

    engine.fail("CreateRecurringRun" if "kfp" in engine.flag else "create", 403, after_effect=True)
    command(*NIGHTLY, engine.flag, exit_code=4)

    assert held(engine) == before


def test_an_old_schedule_that_cannot_be_deleted_is_told_of_and_resuming_leaves_one(kfp, site, command):
    command(*NIGHTLY, "--engine=kfp")
    kfp.fail("DeleteRecurringRun", 403)

    assert "more than once" in command(*NIGHTLY, "--engine=kfp", exit_code=4)["error"]
    assert len(command("schedule", "pause", "nightly", "--engine=kfp")["schedules"]) == 2
    (resumed,) = command("schedule", "resume", "nightly", "--engine=kfp")["schedules"]
    assert list(kfp.recurring) == [resumed["id"]]


def test_a_schedule_that_another_command_deletes_meanwhile_is_made_again(kfp, site, command, monkeypatch):
    delete_others, raced = scheduling._delete_all_but, []

    def racing(*arguments):
        delete_others(*arguments)
        if not raced:
            raced.append(kfp.recurring.popitem())

    monkeypatch.setattr(scheduling, "_delete_all_but", racing)
    monkeypatch.setattr(scheduling, "_LONGEST_PAUSE_S", 0)

    (made,) = command(*NIGHTLY, "--engine=kfp")["schedules"]

    assert list(kfp.recurring) == [made["id"]]


def test_a_schedule_that_fires_runs_to_a_result_with_no_file_of_the_users(kfp, site, command):
    (made,) = command(*NIGHTLY, "--engine=kfp")["schedules"]
    Path("nightly.yaml").unlink()

    run_id = kfp.fire(made["id"])

    assert kfp.last.wait() == "SUCCEEDED", kfp.last.log
    result = command("show", run_id)
    assert (result["name"], result["outcome"]) == ("nightly", "passed")


@pytest.mark.parametrize("text", ["python3 {{$}} [[RunUUID]] null", "long " * 5000])
def test_each_firing_is_a_run_of_its_own_with_the_same_spec(vertex, site, command, text):
    vertex.hold = True
    (made,) = command(*NIGHTLY, f"env.TEXT={text}", "--engine=vertex")["schedules"]
    for _ in range(2):
        vertex.fire(made["id"])

    folders = {plan(each.parameters["spec"], "", "", "", each.job_id) for each in vertex.executions.values()}

    assert len(folders) == 2
    assert len(vertex.last.parameters["spec"]) <= 10_000
    assert spec_of(vertex.last.parameters["spec"]) == load_spec("nightly.yaml", [f"env.TEXT={text}"])


def test_a_sweep_is_one_schedule_for_each_point_and_is_handled_as_a_whole(engine, site, command):
    def names():
        return [row["name"] for row in command("schedule", "list", engine.flag)]

    command(*NIGHTLY, "name=nightly-other", engine.flag)
    warnings = command(*NIGHTLY, "hardware.hosts=1,2,4", "--sweep", engine.flag)["warnings"]
    assert "All 3 points start at the same time" in warnings[0]

    command(*NIGHTLY, "hardware.hosts=2,8", "--sweep", engine.flag)
    assert names() == ["nightly-other", "nightly@hardware.hosts=2", "nightly@hardware.hosts=8"]
    engine.hold = True
    engine.fire(list(held(engine))[-1])
    assert spec_of(engine.last.parameters["spec"]).machines.hosts == 8

    command("schedule", "delete", "nightly", engine.flag)
    assert names() == ["nightly-other"]


def test_a_point_that_is_added_to_a_paused_sweep_is_paused(kfp, site, command):
    command(*NIGHTLY, "hardware.hosts=1,2", "--sweep", "--engine=kfp")
    command("schedule", "pause", "nightly", "--engine=kfp")

    rows = command(*NIGHTLY, "hardware.hosts=2,64", "--sweep", "--engine=kfp")["schedules"]

    assert [(row["action"], row["paused"]) for row in rows[:2]] == [("updated", True), ("created", True)]


def test_a_staggered_sweeps_points_start_one_after_another(engine, site, command):
    words = (*NIGHTLY[:-1], "0 22 * * sat", "hardware.hosts=1,2,4", "--sweep", engine.flag)

    for flags in (["--dry-run"], []):
        created = command(*words, "--stagger=1h30m", *flags)
        assert [row["cron"] for row in created["schedules"]] == ["0 22 * * 6", "30 23 * * 6", "0 1 * * 0"]
        assert created["warnings"] == []


@pytest.mark.parametrize(
    ("words", "fix"),
    [
        ("--stagger=1h", "needs --sweep"),
        ("hardware.hosts=1,2 --sweep --stagger=90s", "whole minutes"),
        ("hardware.hosts=1,2 --sweep --stagger=soon", "whole minutes"),
        ("hardware.hosts=1,2,4 --sweep --stagger=12h", "at the same time"),
        (f"hardware.hosts=1,2 --sweep name={'n' * 101}", "at most 100 characters"),
    ],
)
def test_a_sweep_that_cannot_be_scheduled_is_refused(site, command, words, fix):
    assert fix in command(*NIGHTLY, *words.split(), "--engine=kfp", "--dry-run", exit_code=2)["error"]


def test_long_names_stay_distinct_and_other_peoples_schedules_are_left_alone(vertex, site, command):
    for ending in "ab":
        command(*NIGHTLY, f"name={'n' * 190}{ending}", "--engine=vertex")
    theirs = {"name": "projects/demo/locations/us-central1/schedules/1", "displayName": "nightly", "cron": "@daily"}
    vertex.schedules[theirs["name"]] = theirs

    command("schedule", "delete", f"{'n' * 190}a", "--engine=vertex")

    assert len(command("schedule", "list", "--engine=vertex")) == 1
    command("schedule", "delete", "nightly", "--engine=vertex", exit_code=2)
    assert len(vertex.schedules) == 2


@pytest.mark.parametrize("start", [("run", "nightly.yaml"), NIGHTLY])
def test_a_credential_in_the_steps_variables_is_refused_and_no_request_holds_it(engine, site, command, start):
    words = (*start, "engine.env.HTTPS_PROXY=http://me:s3cret@proxy", engine.flag)

    assert "engine.secrets.HTTPS_PROXY=REFERENCE" in command(*words, exit_code=2)["error"]
    assert not engine.requests
    assert "s3cret" not in str(command(*words, "--dry-run", exit_code=2)) + command.errors
    assert "engine.env.HTTPS_PROXY seems to hold a credential" in command.errors


def test_a_schedule_reads_a_spec_with_a_private_value_from_the_store(kfp, site, command):
    Path(".env").write_text("UPSTREAM=hunter2hunter2")
    command(*NIGHTLY, "env_file=.env", "--engine=kfp")

    (schedule,) = kfp.recurring.values()
    assert "hunter2" not in str(schedule)
    spec = spec_of(schedule["runtime_config"]["parameters"]["spec"])
    assert spec.env == {"UPSTREAM": "hunter2hunter2"}


def test_kfp_says_that_it_cannot_honour_a_time_zone(kfp, site, command):
    words = (*NIGHTLY, "--engine=kfp", "--timezone=America/New_York")

    assert "KFP cannot honour the time zone" in command(*words, exit_code=2)["error"]
    assert not kfp.requests
    created = command(*words, "engine.timezone=America/New_York")
    assert created["schedules"][0]["timezone"] == "America/New_York"
    assert "jump over 02:00" in created["warnings"][0]


def test_local_source_is_scheduled_only_if_it_is_meant_to_be_frozen(kfp, site, storage, command):
    kfp.hold = True
    Path("code").mkdir()
    Path("code/Dockerfile").write_text("FROM scratch\n")

    Path("team.yaml").write_text("benchmarks: [nightly.yaml]")
    words = ("image.ref=null", "image.source=code", "--engine=kfp")

    for start in (NIGHTLY, ("suite", "apply", "team.yaml", "--cron=0 2 * * *")):
        error = command(*start, *words, exit_code=2)["error"]
        assert all(way in error for way in ("image.revision=BRANCH", "image.ref to a tag", "--frozen"))
        command(*start, *words, "--frozen", "--dry-run")
    assert not kfp.recurring
    created = command(*NIGHTLY, *words, "--frozen")

    kfp.fire(created["schedules"][0]["id"])
    source = spec_of(kfp.last.parameters["spec"]).image.source
    assert source.removeprefix("gs://results/") in storage.buckets["results"]
