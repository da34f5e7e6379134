"""A table of Compton events with the classifier's answers, batch by batch."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from isowatch.compton.camera import Camera
from isowatch.compton.classifier import MULTIPLICITIES, STYLES, Classifier
from isowatch.compton.events import CLASSES, Floats
from isowatch.compton.quality import accuracy_report, confusion_counts
from isowatch.formats.compton_events import EventBatch, EventTable
from isowatch.models import StoredModel


class LabelledTable:
    def __init__(
        self,
        path: Path,
        model: StoredModel,
        camera: Camera,
        *,
        with_truth: bool = False,
        keep_others: bool = False,
    ) -> None:
        self.table = EventTable(path, camera.crystals, labelled=with_truth, keep_others=keep_others)
        self._classifier = Classifier(model, camera)
        self._conditions = self._classifier.survey(self.table.sample)

    def batches(self) -> Iterator[tuple[EventBatch, Floats]]:
        """Each batch with its usable events' probabilities."""
        with tqdm(
            desc="Classifying",
            total=self.table.events,
            leave=False,
            unit=" events",
            delay=2,
            disable=None,
        ) as bar:
            for batch in self.table.batches():
                yield batch, self._classifier.probabilities(batch.hits, self._conditions)
                bar.update(len(batch.rows))

    def rows(self) -> Iterator[pd.DataFrame]:
        """The table with `class` and `probability`, which are missing where a row is left out."""
        for batch, probabilities in self.batches():
            names = np.array(CLASSES, dtype=np.int64)[probabilities.argmax(axis=1)]
            lines = batch.rows.index[batch.usable]
            confidence = probabilities.max(axis=1).astype(np.float64).round(4)
            added = {
                "class": pd.Series(names, lines, "Int64"),
                "probability": pd.Series(confidence, lines),
            }
            yield batch.rows.assign(**added)

    def accuracy(self) -> dict[str, dict[str, Any]]:
        counts = sum(
            confusion_counts(batch.hits, self.table.labels(batch), probabilities.argmax(axis=1))
            for batch, probabilities in self.batches()
        )
        return accuracy_report(np.asarray(counts))

    @property
    def shares(self) -> dict[str, dict[str, float]]:
        """Of the kinds among the triples and among the doubles, as estimated from the table."""
        return {
            m.name: dict(
                zip(m.kinds, self._conditions.shares[m.name].round(3).tolist(), strict=True)
            )
            for m in MULTIPLICITIES
            if m.among(self.table.sample).any()
        }

    def details(self) -> dict[str, Any]:
        return {
            "events": self.table.events,
            "left_out": self.table.left_out,
            "shares": self.shares,
            "style": STYLES[self._conditions.style],
        }

    def share_sentences(self) -> list[str]:
        return [
            f"Estimated shares of the {name}: "
            + ", ".join(f"{share:.0%} {kind.replace('_', '-')}" for kind, share in kinds.items())
            + "."
            for name, kinds in self.shares.items()
        ]
