"""A procedural whole-body patient, different for every seed, with exact landmarks."""

from isowatch.simulate.phantom.patient import make_patient

__all__ = ["make_patient"]
