"""Compton camera: classify events, clean them, back-project their cones and find the range."""
