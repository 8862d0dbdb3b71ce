import pytest
from scipy import stats

from components.history.statistics import Noise, freaks, shifts, t_beyond, t_tail
from tests.history.runs import noisy


@pytest.mark.parametrize("degrees", [1, 2, 3, 4, 9, 30, 119])
def test_students_t_agrees_with_scipy(degrees):
    for t in (-2, 0, 0.5, 1.7, 3, 5):
        assert t_tail(t, degrees) == pytest.approx(stats.t.sf(t, degrees), rel=1e-6)
    for chance in (0.025, 0.0025):
        assert t_beyond(chance, degrees) == pytest.approx(stats.t.isf(chance, degrees), rel=1e-4)


def test_each_shift_is_a_two_sample_t_test():
    values = noisy(12) + noisy(6, 1.02, seed=1)
    for shift in shifts(values, range(2, 10), Noise()):
        expected = stats.ttest_ind(values[shift.before :], values[: shift.before])
        assert (shift.t, shift.noise.degrees) == (pytest.approx(expected.statistic), expected.df)


def test_freaks_do_not_hide_each_other():
    values = noisy(16)
    values[2], values[5], values[11] = 1.5, 0.4, 1.5
    assert freaks(values) == {2, 5, 11}


def test_what_happens_often_is_noise():
    assert freaks(noisy(30)) == set()
    assert freaks(noisy(10) + noisy(10, 1.3)) == set()
