"""The isowatch library: every analysis as plain functions, with no server running."""

__version__ = "0.3.0"
