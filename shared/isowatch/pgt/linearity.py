"""The time digitiser's non-linearity, from events that know nothing of the RF."""

import numpy as np

from isowatch.errors import InputError
from isowatch.pgt.data import BINS, Floats

Ripples = list[tuple[int, float, float]]  # harmonic of the RF, relative amplitude, phase in radians
MIN_FLAT_EVENTS = 100_000
MAX_AMPLITUDE = 0.3


def measure_ripples(time_ns: Floats, period_ns: float) -> Ripples:
    """The harmonics by which a spectrum that should be flat is not."""
    if len(time_ns) < MIN_FLAT_EVENTS:
        raise InputError(
            f"The time non-linearity needs {MIN_FLAT_EVENTS:,} beam-off events for each "
            f"detector, not {len(time_ns):,}."
        )
    counts = np.histogram(time_ns % period_ns, BINS, (0, period_ns))[0]
    harmonics = np.arange(1, BINS // 8)
    waves = (
        2 * np.fft.rfft(counts)[harmonics] * np.exp(-1j * np.pi * harmonics / BINS) / counts.sum()
    )
    if np.abs(waves).max() > MAX_AMPLITUDE:
        raise InputError("The beam-off events are far from flat in time. Was the beam on?")
    clear = np.abs(waves) > 4.5 * np.sqrt(2 / counts.sum())
    return [
        (int(harmonic), float(np.abs(wave)), float(np.angle(wave)))
        for harmonic, wave in zip(harmonics[clear], waves[clear], strict=True)
    ]


def true_times(time_ns: Floats, ripples: Ripples, period_ns: float) -> Floats:
    """A digitiser channel is as wide as its share of the flat spectrum."""
    if not ripples:
        return time_ns
    harmonic, amplitude, phase = np.array(ripples).T
    angle = np.outer(np.arange(BINS) + 0.5, harmonic) * 2 * np.pi / BINS + phase
    error_ns = np.sin(angle) @ (amplitude * period_ns / (2 * np.pi * harmonic))
    return np.asarray(time_ns + error_ns[time_bins(time_ns, period_ns)])


def time_bins(time_ns: Floats, period_ns: float) -> np.ndarray:
    return np.asarray(np.floor(time_ns * (BINS / period_ns)).astype(np.int64) % BINS)
