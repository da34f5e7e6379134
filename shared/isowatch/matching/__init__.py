"""Registering a day's scan to its planning CT, without help from the online match."""
