"""The parts of the benchmarks of sharded data."""
