"""The parts of `python -m ops.benchmarks.fault_run`."""
