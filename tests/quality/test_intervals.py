import pytest
from pytest import approx
from scipy import stats

from benchmarks.intervals import rates
from comitia.quality.intervals import mean_difference, rate_difference, ratio_difference, t_quantile


@pytest.mark.parametrize("tasks", [5, 30])
@pytest.mark.parametrize("measure", ["quality", "time"])
def test_means_are_covered_95_times_in_100_and_equals_differ_5(measure, tasks):
    covered, falsely_different = rates(measure, tasks, 1500)
    assert 0.93 <= covered <= 0.97 and 0.025 <= falsely_different <= 0.07


@pytest.mark.parametrize("measure", ["success rate", "cost per completed task"])
def test_rates_and_ratios_err_towards_caution_with_few_tasks(measure):
    covered, falsely_different = rates(measure, 6, 1500)
    assert covered >= 0.94 and falsely_different <= 0.06
    covered, falsely_different = rates(measure, 60, 1500)
    assert 0.93 <= covered <= 0.975 and 0.025 <= falsely_different <= 0.07


def test_the_t_interval_is_scipys():
    for degrees in (1, 2, 3, 4, 9, 30, 999):
        assert t_quantile(degrees) == approx(stats.t.ppf(0.975, degrees))
    a, b = [0.2, 0.5, 0.9, 0.4], [0.4, 0.45, 1.0, 0.8]
    found = mean_difference(a, b)
    assert (found.low, found.high) == approx(tuple(stats.ttest_rel(b, a).confidence_interval()))


def test_too_little_evidence_shows_no_difference():
    assert mean_difference([0, 0], [1, 1]).low is None
    assert mean_difference([0.5] * 3, [0.55] * 3, grain=0.05).direction == 0
    assert mean_difference([0.5] * 10, [0.55] * 10, grain=0.05).direction == 1
    assert rate_difference([True] * 3, [True] * 3).low < -0.5
    assert ratio_difference([(1, False)] * 4, [(1, True)] * 4).a is None
