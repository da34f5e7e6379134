import keras
import numpy as np
import pytest

from isowatch.compton.events import is_double
from isowatch.learning.compton_paper import PaperScaling, PaperSettings, paper_network
from tests.support.compton_events import simulated


def test_the_learning_rate_drops_at_a_third_two_thirds_and_five_sixths():
    rates = [PaperSettings(epochs=12).learning_rate(epoch) for epoch in range(1, 13)]

    assert rates == [1e-3] * 4 + [1e-4] * 4 + [1e-5] * 2 + [1e-6] * 2


def test_like_columns_are_scaled_as_one():
    hits = simulated()[0]
    triples = hits[~is_double(hits)]
    scaling = PaperScaling(triples)

    features = scaling.features(triples).reshape(-1, 3, 5)
    rolled = scaling.features(np.roll(triples, 1, axis=1)).reshape(-1, 3, 5)

    np.testing.assert_allclose(rolled, np.roll(features, 1, axis=1), atol=1e-6)
    assert features[:, :, 0].std() == pytest.approx(1, abs=0.01)
    assert np.abs(features[:, :, 1:4]).max(axis=(0, 1)) == pytest.approx([1, 1, 1])


def test_the_network_is_built_from_its_settings():
    network = paper_network(PaperSettings(blocks=3, layers_per_block=4, width=8))

    widths = [layer.units for layer in network.layers if isinstance(layer, keras.layers.Dense)]

    assert widths == [8] * 13 + [13]
