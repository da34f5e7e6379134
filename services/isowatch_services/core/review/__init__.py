"""How a fraction or a course stands, and what reviewers do about it."""
