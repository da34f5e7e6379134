"""Leased jobs, the workers that run them, and the results that they record."""
