"""Finding each hemidiaphragm in kV frames, and following it through a scan."""
