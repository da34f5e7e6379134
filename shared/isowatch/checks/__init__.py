"""Chart checks: each gives a verdict with its reason and its numbers."""
