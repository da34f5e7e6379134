import pytest

from isowatch.compton.camera import Camera
from isowatch.compton.classifier import TRIPLES, Classifier
from isowatch.compton.events import is_double
from isowatch.compton.reconstruction import RangeFinder
from isowatch.errors import InputError
from isowatch.learning.compton_examples import Examples
from isowatch.learning.compton_training import simulated_examples, train_on_simulation
from tests.support.compton_events import ideal_doubles, simulated


def test_a_short_run_from_nothing_gives_networks_that_order_hits_and_see_the_beam(tmp_path):
    model = train_on_simulation(simulated_examples(1, seed=0), tmp_path, effort=0.01)

    (hits, labels), classifier = simulated(), Classifier(model, Camera())
    right = classifier.probabilities(hits, classifier.survey(hits)).argmax(axis=1) == labels
    assert right[~is_double(hits)].mean() > 0.35
    assert right[is_double(hits)].mean() > 0.55
    line = ideal_doubles(3000, -5)
    finder = RangeFinder(model, Camera(), line)
    finder.add(line)
    found = finder.finish()  # seconds of training place the beam, but not yet its ends
    assert (found.z_mm + found.entrance_z_mm) / 2 == pytest.approx(72, abs=20)
    assert found.significance > 10


def test_a_kind_that_the_labels_lack_is_named():
    hits, labels = simulated()
    examples = Examples.of_one_beam(hits[labels >= 6], labels[labels >= 6], Camera())

    with pytest.raises(InputError, match="20 true triples"):
        examples.require_enough(TRIPLES)
