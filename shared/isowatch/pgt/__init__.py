"""Prompt gamma timing: a range shift for each pencil-beam spot from its timing spectrum."""
