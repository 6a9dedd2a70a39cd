"""A schedule is recovered from the rates that Transformers' own schedulers give."""

import pytest
import torch
from transformers import optimization

from seqtune.importers.history import Point
from seqtune.importers.rates import fit_schedule

TOTAL = 1730


def logged(name, peak, warmup, lag=lambda step: 0, every=20, until=TOTAL, **options):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=peak)
    factor = optimization.get_scheduler(name, optimizer, warmup, TOTAL, options).lr_lambdas[0]
    return [Point(step, peak * factor(step - lag(step))) for step in range(every, until + 1, every)]


@pytest.mark.parametrize("lag", [0, 1])
@pytest.mark.parametrize(
    ("name", "peak", "warmup", "options", "shape"),
    [
        ("linear", 5e-5, 0, {}, ("linear", None, 1, 0)),
        ("linear", 3.7e-4, 137, {}, ("linear", None, 1, 0)),
        ("cosine", 2e-5, 87, {}, ("cosine", None, 1, 0)),
        ("constant_with_warmup", 1e-3, 200, {}, ("constant", None, 1, 0)),
        ("cosine_with_restarts", 1e-4, 50, {"num_cycles": 3}, ("restarts", 3, 1, 0)),
        ("polynomial", 1e-4, 100, {"power": 2, "lr_end": 1e-5}, ("polynomial", None, 2, 1e-5)),
        ("polynomial", 1e-4, 100, {}, ("polynomial", None, 1, 1e-7)),
        ("inverse_sqrt", 7e-4, 400, {}, ("inverse_sqrt", None, 1, 0)),
    ],
)
def test_each_schedule_is_recovered(name, peak, warmup, options, shape, lag):
    fit = fit_schedule(logged(name, peak, warmup, lambda step: lag, **options), TOTAL)
    assert (fit.shape.kind, fit.shape.cycles, fit.shape.power, fit.shape.end_lr) == shape
    assert (fit.peak, fit.warmup, fit.lags, fit.doubt) == (peak, warmup, (lag, lag), "")


def test_skipped_updates_and_an_unseen_warmup_do_not_move_the_peak():
    fit = fit_schedule(logged("linear", 3e-5, 50, lambda step: 2 + step // 600, every=100), TOTAL)
    assert (fit.peak, fit.warmup, fit.lags) == (3e-5, 50, (2, 4))


def test_a_warmup_worked_out_from_a_ratio_is_given_as_the_ratio():
    assert fit_schedule(logged("cosine", 2e-5, 87), TOTAL).ratio == 0.05


def test_the_length_is_recovered_where_the_record_lost_it():
    fit = fit_schedule(logged("cosine", 2e-5, 100, until=700), None)
    assert (fit.shape.kind, fit.peak, fit.total) == ("cosine", 2e-5, TOTAL)


def test_steps_down_by_one_factor_are_a_plateau_schedule():
    fit = fit_schedule([Point(step, 1e-3 * 0.5 ** (step // 400)) for step in range(20, TOTAL, 20)], TOTAL)
    assert (fit.shape.kind, fit.shape.factor, fit.peak) == ("plateau", 0.5, 1e-3)


@pytest.mark.parametrize(
    "points",
    [
        logged("linear", 5e-5, 0, every=1000),
        logged("linear", 5e-5, 1000, until=600),
        [Point(step, 1e-4 * (1 + step // 20 % 3)) for step in range(20, TOTAL, 20)],
    ],
)
def test_too_little_evidence_is_called_a_guess(points):
    assert fit_schedule(points, TOTAL).doubt
