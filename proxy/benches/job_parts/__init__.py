"""The parts of the benchmark `many_jobs`."""
