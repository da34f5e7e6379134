"""What cleaning does to simulated deliveries: accuracy, usable fraction, and contrast to noise.

Usage: python ops/benchmarks/compton_cleaning.py [DELIVERIES]
"""

import sys
from collections import defaultdict

import numpy as np

from isowatch.compton.camera import Camera, Grid
from isowatch.compton.classifier import Classifier
from isowatch.compton.cones import clean, make_cones
from isowatch.compton.quality import accuracy_report, confusion_counts, contrast_to_noise
from isowatch.compton.reconstruction import ImageBuilder
from isowatch.models import open_shipped_model
from isowatch.simulate.compton.crystals import detect
from isowatch.simulate.compton.readout import delivery_time_us, read_out
from isowatch.simulate.compton.source import Target, photons_at_camera

RATES = (20, 100, 180)
STYLES = {"electron tracks": True, "point deposits": False}
CAMERA = Camera()


def delivery(rng, protons=1e9, batches=5):
    """The same gammas, as each style records them at each dose rate."""
    parts = defaultdict(list)
    for _ in range(batches):
        photons = photons_at_camera(CAMERA, Target(), protons / batches, rng)
        for style, tracks in STYLES.items():
            pixels = detect(CAMERA, photons, rng, electron_tracks=tracks)
            for rate in RATES:
                duration_us = delivery_time_us(protons / batches, rate)
                parts[style, rate].append(read_out(CAMERA, pixels, duration_us, rng))
    return {
        key: (np.concatenate([p.hits for p in some]), np.concatenate([p.labels for p in some]))
        for key, some in parts.items()
    }


def contrast(ordered, weight):
    """The beam's plane alone gives the same figure as the whole grid."""
    camera = Camera(grid=Grid(voxels=(1, 120, 512), centre_mm=(1.5, 0, 0)))
    builder = ImageBuilder(camera)
    builder.add(make_cones(ordered, weight, camera.reconstruction))
    return contrast_to_noise(builder.finish(), camera)


def main(deliveries=8):
    rng, classifier = np.random.default_rng(1), Classifier(open_shipped_model("compton"), CAMERA)
    counts, contrasts = defaultdict(int), defaultdict(list)
    for _ in range(deliveries):
        for key, (hits, labels) in delivery(rng).items():
            probabilities = classifier.probabilities(
                hits, classifier.survey(hits[:: 1 + len(hits) // 10_000])
            )
            counts[key] += confusion_counts(hits, labels, probabilities.argmax(axis=1))
            sides = (hits, np.ones(len(hits), dtype=np.float32)), clean(hits, probabilities)
            contrasts[key].append([contrast(*side) for side in sides])
    for key, found in contrasts.items():
        print("{}, {} kMU/min".format(*key))
        for name, report in accuracy_report(counts[key]).items():
            print(
                "  {name}: {accuracy:.1%} right; usable {usable_before:.1%} -> "
                "{usable_after:.1%}".format(name=name, **report)
            )
        raw, cleaned = np.mean(found, axis=0)
        ratios = np.round([after / before for before, after in found], 2)
        print(f"  CNR {raw:.1f} -> {cleaned:.1f}: {cleaned / raw:.2f} times; each: {ratios}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
