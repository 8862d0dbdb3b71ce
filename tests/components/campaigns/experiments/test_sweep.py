import pytest

from components.campaigns.suites.sweep import sweep_points
from components.connect.secrets import resolve_secret
from components.core.errors import BadInputError
from components.gate.scaling import scaling_curves
from components.spec.load import load_spec
from tests.components.gate.runs import SPEC, Bench


def measured(points, times):
    bench = Bench()
    return [bench.measured(seconds, *point.overrides)[0] for point, seconds in zip(points, times, strict=True)]


def efficiencies(results):
    return [
        [each.efficiency and round(each.efficiency, 3) for each in curve.points] for curve in scaling_curves(results)
    ]


def test_efficiency_allows_for_batch_size():
    points = sweep_points(SPEC, ["hardware.hosts=1,32,64", "workload.batch_per_device=8,8,4"], paired=True)
    assert efficiencies(measured(points, [2.06, 3.03, 3.92])) == [[1, 0.68, 0.263]]


def test_a_second_swept_key_gives_a_curve_for_each_value():
    points = sweep_points(SPEC, ["env.ALGO=ring,tree", "hardware.hosts=4,1"])
    results = measured(points, [2.0, 1.0, 2.5, 2.0])
    assert efficiencies(results) == [[1, 0.5], [1, 0.8]]
    assert [curve.label for curve in scaling_curves(results)] == ["nightly, env.ALGO=ring", "nightly, env.ALGO=tree"]


def test_runs_outside_a_sweep_neither_anchor_nor_split_its_curve():
    points = sweep_points(SPEC, ["hardware.hosts=1,2,4", "workload.mesh.fsdp=1,2,4"], paired=True)
    old = Bench().measured(2.0, "hardware.hosts=1")[0]
    assert efficiencies([old, *measured(points, [1.0, 1.1, 1.25])]) == [[None], [1, 0.909, 0.8]]


def test_different_models_never_share_a_curve():
    points = sweep_points(SPEC, ["hardware.hosts=1,2", "workload.model.layers=2,4"], paired=True)
    assert efficiencies(measured(points, [1.0, 2.0])) == [[None], [None]]


def test_the_latest_sound_run_of_each_point_counts():
    bench = Bench()
    runs = [(9.0, 1, "passed"), (1.0, 1, "passed"), (2.0, 2, "regressed"), (0.1, 2, "invalid")]
    results = [
        bench.measured(seconds, f"hardware.hosts={hosts}", outcome=outcome)[0] for seconds, hosts, outcome in runs
    ]
    assert efficiencies(results) == [[1, 0.5]]


def test_each_point_can_be_run_alone_under_a_name_of_its_own():
    points = sweep_points(SPEC, ["env.FLAGS=--a/b c,--a/b  c,x", r"env.ONE=a\,b", "workload.data=[a, b]"])
    assert len({point.spec.name for point in points}) == 3
    assert points[2].spec.name == "nightly@env.FLAGS=x"
    assert (points[0].spec.env, points[0].spec.workload.data) == ({"ONE": "a,b", "FLAGS": "--a/b c"}, ("a", "b"))
    for point in points:
        assert load_spec(SPEC, point.overrides).model_dump() == point.spec.model_dump()


@pytest.mark.parametrize(
    ("overrides", "paired", "message"),
    [
        (["hardware.hosts=2"], False, "nothing to sweep"),
        (["hardware.hosts=1,two"], False, "Nothing was run. At the point hardware.hosts=two"),
        (["hardware.hosts=1,2,"], False, "empty value"),
        (["hardware.hosts=1,1"], False, "same point twice"),
        (["hardware.hosts=1,2", "hardware.hosts=4"], False, "given twice"),
        (["hardware.hosts=1,2", "env.A=1,2,3"], True, "env.A has 3"),
        (["hardware.hosts=1,2", "name=a,b"], False, "cannot be swept"),
        ([f"env.A{number}=1,2" for number in range(40)], False, "the limit is 256"),
    ],
)
def test_a_bad_sweep_is_refused_before_anything_runs(overrides, paired, message):
    with pytest.raises(BadInputError, match=message):
        sweep_points(SPEC, overrides, paired=paired)


def test_a_swept_credential_stays_out_of_the_points_names_and_values():
    points = sweep_points("hello", ["env.HF_TOKEN=hunter2-one,hunter2-two"])

    assert [resolve_secret(point.spec.host_secrets["HF_TOKEN"], point.spec) for point in points] == [
        "hunter2-one",
        "hunter2-two",
    ]
    assert len({point.spec.name for point in points}) == 2
    assert "hunter2" not in str([(point.spec, point.values, point.overrides) for point in points])
