"""Learning-rate schedules, and how they go on from fit to fit."""

import numpy as np
import pytest
from toys import fit, identity, refused

import fastnn as fnn

# The gradient of the bias is 1 in every step and that of the weight 0.
X, Y = np.zeros((4, 1)), np.full((4, 1), -100)


def rates(model, schedule=None, **options):
    optimizer = schedule and fnn.SGD(schedule)
    return fit(model, X, Y, loss="mae", optimizer=optimizer, batch_size=1, **options)["lr"]


def test_step_decay():
    schedule = fnn.StepDecay(1, every=2, factor=0.5)
    assert rates(identity(), schedule, epochs=5) == [1, 1, 0.5, 0.5, 0.25]


def test_cosine_decay_warms_up_and_changes_every_step():
    model = identity()
    reported = rates(model, fnn.CosineDecay(1, epochs=3, warmup_epochs=1, final_lr=0.2), epochs=3)
    expected = [0.25, 0.5, 0.75, 1, *(0.6 + 0.4 * np.cos(np.pi * np.arange(8) / 8))]
    assert reported == pytest.approx(expected[3::4])
    assert model.get_weights()["0.bias"] == pytest.approx(-sum(expected))


def test_an_equal_schedule_continues_and_a_changed_one_starts_anew():
    model = identity()
    assert rates(model, fnn.StepDecay(1, every=1, factor=0.5)) == [1]
    assert rates(model, fnn.StepDecay(1, every=1, factor=0.5)) == [0.5]
    assert rates(model) == [0.25]
    assert rates(model, fnn.StepDecay(2, every=1, factor=0.5)) == [2]


def test_fitting_past_the_end_is_refused():
    model = identity()
    rates(model, fnn.CosineDecay(1, epochs=4), epochs=2)
    with refused(model, ValueError, "2 of its 4 epochs left, too few for 3 more"):
        rates(model, epochs=3)


def test_reduce_on_plateau_watches_the_validation_loss_down_to_its_floor():
    schedule = fnn.ReduceOnPlateau(1, factor=0.5, patience=1, min_lr=0.2)
    assert rates(identity(), schedule, epochs=5) == [1] * 5
    worsening = {"validation_data": (X, -Y), "epochs": 8}
    assert rates(identity(), schedule, **worsening) == [1, 1, 1, 0.5, 0.5, 0.25, 0.25, 0.2]


def test_a_score_that_the_fit_lacks_is_refused():
    model = identity()
    with refused(model, ValueError, "monitor='val_loss' is not among"):
        rates(model, fnn.ReduceOnPlateau(1, monitor="val_loss"))


def test_train_step_takes_the_stored_schedules_rate_but_starts_no_schedule():
    model, schedule = identity(), fnn.StepDecay(1, every=1, factor=0.5)
    with refused(model, ValueError, "a schedule counts epochs"):
        model.train_step(X, Y, loss="mae", optimizer=fnn.SGD(schedule))
    rates(model, schedule)
    model.train_step(X, Y)
    assert model.get_weights()["0.bias"] == -4.5


def test_a_schedule_that_no_file_could_hold_is_refused():
    class Mine(fnn.StepDecay):
        pass

    for lr in (Mine(1, every=1), lambda epoch: 0.1):
        with pytest.raises(TypeError, match="lr must be a number, StepDecay, CosineDecay or"):
            fnn.Adam(lr)
