"""Our network and the paper's, both trained from nothing on one set of simulated triples.

Usage: python ops/benchmarks/compton_baseline.py
"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import keras
import numpy as np
from compton_cleaning import CAMERA, delivery

from isowatch.compton.classifier import TRIPLES
from isowatch.compton.events import TRIPLE_CLASSES
from isowatch.compton.features import ordering_features
from isowatch.compton.sensitivity import locate_source_mm
from isowatch.learning.compton_examples import Examples
from isowatch.learning.compton_networks import fit_orderings, ordering_network
from isowatch.learning.compton_paper import PaperSettings, paper_answers
from isowatch.learning.training import Schedule

STEPS = 12_000
SMALL = {"blocks": 2, "layers_per_block": 4, "width": 128, "epochs": 60}
BASELINES = {
    "paper, 2 blocks of 4×128": PaperSettings(**SMALL),
    "the same without dropout": PaperSettings(**SMALL, dropout=0),
}


def balanced_triples(deliveries, rng):
    """As in the paper, runs at several dose rates are joined to fill the classes equally."""
    runs = [
        events
        for _ in range(deliveries)
        for (style, _), events in delivery(rng).items()
        if style == "electron tracks"
    ]
    hits, labels = (np.concatenate(column) for column in zip(*runs, strict=True))
    members = [np.flatnonzero(labels == label) for label in range(len(TRIPLE_CLASSES))]
    size = min(map(len, members))
    rows = rng.permutation(np.concatenate([rng.permutation(some)[:size] for some in members]))
    return hits[rows], labels[rows]


def our_answers(hits, labels, unseen):
    keras.utils.set_random_seed(0)
    network, mix = ordering_network(TRIPLES), [(0, Examples.of_one_beam(hits, labels, CAMERA), 256)]
    with TemporaryDirectory() as folder:
        fit_orderings(
            network, TRIPLES, mix, Schedule(STEPS, 5e-3, 0.01, 0, STEPS), Path(folder), ""
        )
    features = ordering_features(unseen, CAMERA, locate_source_mm(hits, CAMERA))
    return network.predict(features, 1024, 0)[:, 0, :-1].argmax(axis=1)


def main():
    rng = np.random.default_rng(2)
    (hits, labels), (unseen, truth) = balanced_triples(3, rng), balanced_triples(1, rng)
    print(f"{len(hits):,} triples to train on, {len(unseen):,} from another delivery to test")
    for name, settings in {"ours": None, **BASELINES}.items():
        start = time.process_time()
        if settings:
            answers = paper_answers(hits, labels, unseen, settings)
        else:
            answers = our_answers(hits, labels, unseen)
        print(f"{name}: {np.mean(answers == truth):.1%}, in {time.process_time() - start:.0f} s")


if __name__ == "__main__":
    main()
