"""Overlays and plots, for files, captures and the dashboard alike."""
