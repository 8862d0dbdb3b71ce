import numpy as np
import pytest

from components.gate.statistics import autocorrelation, binomial_tail, outliers, t_beyond, two_modes, variance_of_mean
from tests.components.gate.runs import noisy, wandering


def test_the_tails_are_those_of_the_tables():
    assert [t_beyond(0.025, degrees) for degrees in (1, 4, 30)] == pytest.approx([12.706, 2.776, 2.042], abs=0.001)
    assert [binomial_tail(count, 3, 0.5) for count in (1, 3)] == pytest.approx([7 / 8, 1 / 8])


@pytest.mark.parametrize("correlation", [0.0, 0.5, 0.9])
@pytest.mark.parametrize("runs", [1, 2, 30])
def test_the_variance_of_a_mean_is_the_mean_of_the_covariances(runs, correlation):
    lags = np.abs(np.subtract.outer(range(runs), range(runs)))
    assert variance_of_mean(runs, correlation) == pytest.approx((correlation**lags).mean())


def test_correlation_is_found_only_where_it_is_evident():
    assert autocorrelation(wandering(2000, 0.6)) == pytest.approx(0.6, abs=0.05)
    assert autocorrelation(noisy(30)) == autocorrelation([1.0] * 30) == 0


def test_outliers_do_not_hide_each_other():
    values = noisy(16)
    values[2], values[5], values[11] = 1.5, 0.4, 1.5
    assert outliers(values) == {2, 5, 11}


def test_what_happens_often_is_no_outlier():
    assert outliers(noisy(30)) == set()
    assert outliers(noisy(10) + noisy(10, 1.3)) == set()


def test_two_modes_must_be_far_apart_and_both_common():
    assert two_modes(noisy(14) + noisy(6, 1.2)) == pytest.approx((1.0, 1.2), abs=0.01)
    assert two_modes(noisy(14) + noisy(6, 1.02)) is None
    assert two_modes(noisy(19) + noisy(1, 1.2)) is None
