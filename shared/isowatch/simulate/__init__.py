"""Phantoms, and simulators of scanners and detectors."""
