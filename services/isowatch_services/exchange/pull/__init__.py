"""Fetching treatment days from a query/retrieve source."""
