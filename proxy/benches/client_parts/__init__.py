"""The data and the readers of the benchmark `clients`."""
