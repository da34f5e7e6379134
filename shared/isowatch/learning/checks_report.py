"""The image checks' trials as rates with intervals, ROC curves and a page."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.metrics import auc, roc_curve

from isowatch.checks.injection import Trial
from isowatch.checks.known_fractions import Error
from isowatch.learning.metrics import Estimate, proportion
from isowatch.learning.reports import describe, render
from isowatch.models import StoredModel
from isowatch.pictures.drawing import figure_bytes

# The most of the correct fractions that may be flagged, and the least of each error.
AIMS = dict.fromkeys(Error, 1.0) | {Error.NONE: 0.02, Error.OFFSET: 0.99, Error.SMALL_OFFSET: 0.95}
FEWEST_PATIENTS = 30  # without a miss among so many, the interval starts at 88%
_TICKS = (0, 1, 2, 3, 5, 10, 20, 50, 100)


@dataclass(frozen=True)
class Rate:
    error: Error
    flagged: Estimate
    named: Estimate | None

    @property
    def words(self) -> str:
        return self.error.replace("_", " ").capitalize()

    @property
    def aim(self) -> str:
        bound = "at most " if self.error is Error.NONE else "at least " * (AIMS[self.error] < 1)
        return f"{bound}{AIMS[self.error]:.0%}"

    @property
    def is_thin(self) -> bool:
        return self.flagged.patients < FEWEST_PATIENTS

    @property
    def is_met(self) -> bool:
        share, aim = self.flagged.value, AIMS[self.error]
        return share <= aim if self.error is Error.NONE else share >= aim


@dataclass(frozen=True)
class Curve:
    """What would be flagged if every tolerance were multiplied by one factor."""

    factors: list[float]
    correct_flagged: list[float]
    errors_flagged: list[float]
    area: float


@dataclass(frozen=True)
class ChecksReport:
    source: str
    model: StoredModel  # that labelled the regions
    trials: Sequence[Trial]
    left_out: Sequence[str] = ()

    @property
    def rates(self) -> list[Rate]:
        rates = []
        for error in Error:
            tried = self._of(error)
            naming = [trial for trial in tried if trial.named is not None]
            named = proportion([bool(t.named) for t in naming], [t.patient for t in naming])
            if flagged := proportion(
                [bool(t.flagged_by) for t in tried], [t.patient for t in tried]
            ):
                rates.append(Rate(error, flagged, named))
        return rates

    @property
    def curves(self) -> dict[Error, Curve]:
        correct = self._of(Error.NONE)
        curves: dict[Error, Curve] = {}
        for error in Error:
            if error is not Error.NONE and (wrong := self._of(error)):
                truths = [False] * len(correct) + [True] * len(wrong)
                false, true, factors = roc_curve(truths, [t.score for t in (*correct, *wrong)])
                factors[0] = factors[1] + 1  # infinity has no JSON
                scale, x, y = np.round([factors, false, true], 4).tolist()
                curves[error] = Curve(scale, x, y, area=round(float(auc(false, true)), 4))
        return curves

    @property
    def mistakes(self) -> list[Trial]:
        return [t for t in self.trials if bool(t.flagged_by) == (t.error is Error.NONE)]

    @property
    def untried(self) -> list[str]:
        return [error.replace("_", " ") for error in Error if not self._of(error)]

    @property
    def warnings(self) -> list[str]:
        warnings = []
        if self.untried:
            warnings.append(f"These fractions allow no trial of: {', '.join(self.untried)}.")
        if any(rate.is_thin for rate in self.rates):
            warnings.append(
                f"A rate from under {FEWEST_PATIENTS} patients proves little: go by its interval."
            )
        return warnings

    @property
    def unchecked(self) -> dict[str, int]:
        """On how many correct fractions each check could not be made."""
        return Counter(str(check) for trial in self._of(Error.NONE) for check in trial.unchecked)

    def as_json(self) -> dict[str, Any]:
        return {
            "source": self.source,
            "fractions": len(self._of(Error.NONE)),
            "rates": {
                rate.error: asdict(rate) | {"aim": AIMS[rate.error], "met": rate.is_met}
                for rate in self.rates
            },
            "untried": self.untried,
            "not_checked": self.unchecked,
            "roc": {error: asdict(curve) for error, curve in self.curves.items()},
            "mistakes": [asdict(trial) for trial in self.mistakes],
            "left_out": list(self.left_out),
        }

    def roc_png(self) -> bytes:
        figure = Figure((8, 4.6), layout="constrained")
        axes = figure.subplots()
        (correct, *rates), curves = self.rates, self.curves
        for rate in rates:
            curve = curves[rate.error]
            x, y = 100 * np.array([curve.correct_flagged, curve.errors_flagged])
            (line,) = axes.plot(x, y, label=f"{rate.words} (area {curve.area:.4f})")
            axes.plot(
                100 * correct.flagged.value, 100 * rate.flagged.value, "o", c=line.get_color()
            )
        axes.axvline(
            100 * AIMS[Error.NONE], color="grey", linestyle=":", label="Aim for false flags"
        )
        axes.set_xscale("symlog", linthresh=5)
        axes.set_xticks(_TICKS, map(str, _TICKS))
        lowest = min([80, *(100 * rate.flagged.value - 5 for rate in rates)])
        axes.set(xlim=(-0.1, 100), ylim=(lowest, 100.6))
        axes.set(xlabel="Correct fractions flagged (%)", ylabel="Errors flagged (%)")
        axes.set_title("All tolerances scaled together; the dots are the tolerances in use")
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right")
        return figure_bytes(figure, 100)

    def lines(self) -> list[str]:
        lines = [self.source, "Flagged:"]
        for rate in self.rates:
            missed = "" if rate.is_met else f"; the aim is {rate.aim}"
            lines.append(f"  {rate.words}: {describe(rate.flagged, 'trials')}{missed}")
        lines += self.warnings
        if self.left_out:
            lines.append(f"{len(self.left_out)} were left out; the report says why.")
        return lines

    def as_html(self) -> str:
        return render("checks_report.html", self.model, self.source, report=self)

    def _of(self, error: Error) -> list[Trial]:
        return [trial for trial in self.trials if trial.error is error]
