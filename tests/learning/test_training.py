import keras
import numpy as np
import pytest

from isowatch.errors import InputError
from isowatch.learning.training import Schedule, digest, train

SCHEDULE = Schedule(60, learning_rate=0.4, steps_per_checkpoint=20)
SLOPES = [2.0, -1.0]


def fit(checkpoints, *, stop_after=None, data_id="line", noise=0.0):
    """The fitted slopes, and how many batches the run drew."""
    drawn = []

    def draw_batch(rng):
        if len(drawn) == stop_after:
            raise KeyboardInterrupt
        drawn.append(rng.normal(size=(32, 2)).astype(np.float32))
        return drawn[-1], drawn[-1] @ SLOPES + noise

    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1, kernel_initializer="zeros")])
    train(model, "mse", draw_batch, SCHEDULE, checkpoints, data_id=data_id)
    return model.get_weights()[0].ravel(), len(drawn)


def test_an_interrupted_run_ends_where_an_unbroken_one_does(tmp_path):
    unbroken, _ = fit(tmp_path / "unbroken")
    with pytest.raises(KeyboardInterrupt):
        fit(tmp_path / "broken", stop_after=45)

    resumed, drawn = fit(tmp_path / "broken")

    assert drawn == 20
    assert resumed == pytest.approx(unbroken, abs=1e-6)
    assert resumed == pytest.approx(SLOPES, abs=0.1)


def test_other_data_never_inherits_a_checkpoint(tmp_path):
    fit(tmp_path)

    assert fit(tmp_path, data_id="another")[1] == SCHEDULE.steps


def test_a_diverged_run_stops(tmp_path):
    with pytest.raises(InputError, match="diverged"):
        fit(tmp_path, noise=np.nan)


def test_checkpoints_keep_the_names_that_earlier_versions_gave_them():
    assert digest([7000, ["a", "b"]]) == "3d48b68f1ff14812"
