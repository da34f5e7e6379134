"""The shape of a timing spectrum at one beam energy, as a function of the range shift.

Gammas are emitted from the moment that the protons enter until they stop. A range shift delays
the emission beyond some point of the path and leaves the entry where it was. That is what tells
it from a change of phase, which moves everything, and of bunch width, which blurs everything.
Free-form corrections take up whatever this picture misses.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from isowatch.pgt.data import BINS, Floats

Waves = NDArray[np.complexfloating[Any, Any]]  # Fourier coefficients over the RF period

SAMPLES = 256  # of a band-limited spectrum; enough for bunches of 50 ps
HARMONICS = SAMPLES // 2
KNOTS = 9
BUMPS = 16
SLOW_HARMONICS = 4
MAX_TAIL_SHARE, MAX_TAIL_NS = 0.5, 1.5  # a larger tail would stand in for the background
SLOW_WAVES = np.kron([[1], [-1j]], np.eye(SLOW_HARMONICS, HARMONICS, 1)) * SAMPLES / 2
_STEPS = 48
_PATH = (np.arange(_STEPS) + 0.5) / _STEPS


@dataclass(frozen=True)
class Template:
    duration_ns: float  # of the emission, as the detector sees it
    bunch_ns: float  # standard deviation
    tail_share: float  # of the gammas, which come late by
    tail_ns: float
    delay_ns_per_mm: float  # of the emission beyond the split
    yield_per_mm: float  # its relative change
    split: float  # as a share of the duration
    split_width: float  # narrow for a cavity, wide for a stretch of the whole path
    log_profile: list[float]  # of the emission, at even steps through the duration
    shape_bumps: list[float]  # shares of the signal, at even steps across the peak
    response_bumps_per_mm: list[float]
    slow_waves: list[float]  # cosines, then sines: how the background follows the RF

    def __post_init__(self) -> None:
        lists = (self.log_profile, self.shape_bumps, self.response_bumps_per_mm, self.slow_waves)
        if [len(values) for values in lists] != [KNOTS, BUMPS, BUMPS, 2 * SLOW_HARMONICS]:
            raise ValueError("a list has the wrong length")
        if min(self.duration_ns, self.bunch_ns, self.tail_ns, self.split_width) <= 0:
            raise ValueError("a width is not positive")

    @classmethod
    def from_vector(cls, vector: Floats) -> "Template":
        """From numbers that have no limits, for fitting and interpolating."""
        duration, bunch, tail_share, tail, delay, yield_, split, split_width = vector[:8].tolist()
        return cls(
            float(np.exp(duration)),
            float(np.exp(bunch)),
            MAX_TAIL_SHARE * float(special.expit(tail_share)),
            MAX_TAIL_NS * float(special.expit(tail)),
            delay,
            yield_,
            float(special.expit(split)),
            float(np.exp(split_width)),
            *(vector[part].tolist() for part in (PROFILE, SHAPE, RESPONSE, SLOW)),
        )

    def to_vector(self) -> Floats:
        return np.concatenate(
            [
                np.log([self.duration_ns, self.bunch_ns]),
                special.logit([self.tail_share / MAX_TAIL_SHARE, self.tail_ns / MAX_TAIL_NS]),
                [self.delay_ns_per_mm, self.yield_per_mm],
                [special.logit(self.split), np.log(self.split_width)],
                self.log_profile,
                self.shape_bumps,
                self.response_bumps_per_mm,
                self.slow_waves,
            ]
        )

    def waves(self, shift_mm: Floats, period_ns: float) -> Waves:
        """A row for each shift, with the protons entering at time zero and an area near 1."""
        omega = angular_frequencies(period_ns)
        ramp = special.expit((np.r_[0, _PATH, 1] - self.split) / (self.split_width + 0.25 / _STEPS))
        moved_mm = np.outer(shift_mm, (ramp[1:-1] - ramp[0]) / (ramp[-1] - ramp[0]))
        profile = np.exp(np.interp(_PATH, np.linspace(0, 1, KNOTS), self.log_profile))
        gammas = profile / profile.sum() * np.exp(self.yield_per_mm * moved_mm)
        time_ns = _PATH * self.duration_ns + self.delay_ns_per_mm * moved_mm
        emitted = (gammas[:, None, :] @ delays(time_ns, period_ns))[:, 0]
        blur = np.exp(-(omega**2) * (self.bunch_ns**2 + (self.duration_ns / _STEPS) ** 2 / 12) / 2)
        tail = 1 - self.tail_share + self.tail_share / (1 + 1j * omega * self.tail_ns)
        bumps = self.bump_waves(period_ns)
        return np.asarray(
            emitted * blur * tail
            + np.array(self.shape_bumps) @ bumps
            + np.outer(shift_mm, np.array(self.response_bumps_per_mm) @ bumps)
        )

    @property
    def background_waves(self) -> Waves:
        """With a mean of one event in a sample."""
        return np.asarray(
            SAMPLES * np.eye(1, HARMONICS)[0] + np.array(self.slow_waves) @ SLOW_WAVES
        )

    def bump_waves(self, period_ns: float) -> Waves:
        """What one unit of each bump adds."""
        margin_ns = 2.5 * self.bunch_ns
        centres_ns = np.linspace(-margin_ns, 1.15 * self.duration_ns + margin_ns, BUMPS)
        variance = self.bunch_ns**2 / 2 + (centres_ns[1] - centres_ns[0]) ** 2 / 4
        blur = np.exp(-(angular_frequencies(period_ns) ** 2) * variance / 2)
        return np.asarray(delays(centres_ns, period_ns) * blur)


# Where the lists lie in a template's vector.
PROFILE = slice(8, 8 + KNOTS)
SHAPE = slice(PROFILE.stop, PROFILE.stop + BUMPS)
RESPONSE = slice(SHAPE.stop, SHAPE.stop + BUMPS)
SLOW = slice(RESPONSE.stop, RESPONSE.stop + 2 * SLOW_HARMONICS)


def angular_frequencies(period_ns: float) -> Floats:
    return 2 * np.pi * np.arange(HARMONICS) / period_ns


def delays(time_ns: Floats, period_ns: float) -> Waves:
    """The factor by which a delay turns each harmonic. Powers are cheaper than exponentials."""
    factors = np.empty((*time_ns.shape, HARMONICS), complex)
    factors[..., 0] = 1
    factors[..., 1:] = np.exp(-2j * np.pi * time_ns / period_ns)[..., None]
    return np.cumprod(factors, axis=-1, out=factors)


def phase_and_blur(phase_ns: Floats, blur_ns2: Floats, period_ns: float) -> Waves:
    """The factors for a delay, and for a change in the bunch's variance."""
    exponent = np.outer(blur_ns2, -(angular_frequencies(period_ns) ** 2) / 2)
    return np.asarray(delays(phase_ns, period_ns) * np.exp(np.clip(exponent, -50, 50)))


def node_weights(values: Floats, nodes: Floats) -> Floats:
    """The matrix that interpolates linearly from the nodes to the values."""
    return np.column_stack([np.interp(values, nodes, node) for node in np.eye(len(nodes))])


def to_waves(counts: Floats) -> Waves:
    """Keep the harmonics that can hold signal. Unlike wider bins, this lets no comb alias."""
    blocks = np.array_split(counts, max(1, len(counts) // 256))
    return np.asarray(
        np.concatenate([np.fft.rfft(block)[:, :HARMONICS].astype(complex) for block in blocks])
        * (
            np.exp(-1j * np.pi * np.arange(HARMONICS) / BINS)  # a bin's counts lie at its middle
        )
    )


def to_samples(waves: Waves) -> Floats:
    return np.fft.irfft(waves, SAMPLES)
