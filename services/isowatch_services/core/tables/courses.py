"""Chart reviews, known findings, and series moved to their right patient."""
