"""The parts of `gpu.py`. Each prints what it found, and raises if that is wrong."""
