"""The parts of `scaling.py`: the CPUs, the workloads, the load and the tables."""
