"""The roles that an account can have."""

ROLES = ("viewer", "reviewer", "auditor", "admin")
