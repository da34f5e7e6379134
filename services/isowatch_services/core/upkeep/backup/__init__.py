"""Copying a running node into a folder, and bringing it back."""
