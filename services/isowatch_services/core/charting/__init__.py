"""Patients and their charts: what a chart's job reads, and what asks for it again."""
