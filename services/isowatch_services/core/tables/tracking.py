"""The provisional trace of frames that are still arriving."""
