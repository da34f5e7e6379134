"""Compton events for tests: from the simulator, and from Compton's formula alone."""

from functools import cache

import numpy as np

from isowatch.compton.camera import Camera
from isowatch.formats.compton_events import event_rows
from isowatch.formats.tables import write_table
from isowatch.simulate.compton import Target, simulate_delivery


@cache
def simulated(protons=2e8, kmu_per_min=20, shift_mm=0, seed=0):
    """Hits and labels from a 150 MeV beam, whose range is 155 mm plus the shift."""
    target, rng = Target(range_shift_mm=shift_mm), np.random.default_rng(seed)
    parts = list(simulate_delivery(Camera(), target, protons, kmu_per_min, rng))
    return np.concatenate([p.hits for p in parts]), np.concatenate([p.labels for p in parts])


def ideal_doubles(count, end_z_mm, entrance_z_mm=150, seed=0, beam_x_mm=0):
    """4.44 MeV gammas from a line, scattered in the upper layer and absorbed in the lower one."""
    rng, tries = np.random.default_rng(seed), 12 * count
    source = np.outer(rng.uniform(end_z_mm, entrance_z_mm, tries), [0, 0, 1])
    source[:, 0] = beam_x_mm
    first = rng.uniform([-47, -229, -105], [47, -219, 105], (tries, 3))
    second = first + rng.uniform([-18, 0, -18], [18, 0, 18], (tries, 3))
    second[:, 1] = rng.uniform(-249, -235, tries)
    arriving, leaving = first - source, second - first
    distance_mm = np.linalg.norm(arriving, axis=1)
    cosine = (arriving * leaving).sum(axis=1) / distance_mm / np.linalg.norm(leaving, axis=1)
    kept_share = 1 / (1 + 4.44 / 0.511 * (1 - cosine))
    klein_nishina = kept_share**2 * (kept_share + 1 / kept_share - 1 + cosine**2) / 2
    kept = rng.random(tries) < klein_nishina * (219 / distance_mm) ** 2
    kept &= (np.abs(second[:, [0, 2]]) < [47, 105]).all(axis=1) & (kept_share < 0.98)
    hits = np.full((tries, 3, 4), np.nan, dtype=np.float32)
    hits[:, 0] = np.column_stack([4.44 * (1 - kept_share), first])
    hits[:, 1] = np.column_stack([4.44 * kept_share, second])
    return hits[kept][:count]


def saved(path, hits, labels=None):
    write_table(path, event_rows(hits, labels))
    return path
