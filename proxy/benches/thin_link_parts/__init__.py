"""The parts of the benchmark of `auto`."""
