"""The `isowatch` command."""
