"""The parts of the benchmark `far_origin`."""
