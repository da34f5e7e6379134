"""Which region of the body a kV projection shows."""

from isowatch.projection.classifier import FrameLabel, ProjectionClassifier, SeriesLabel
from isowatch.projection.regions import ProjectionRegion

__all__ = ["FrameLabel", "ProjectionClassifier", "ProjectionRegion", "SeriesLabel"]
