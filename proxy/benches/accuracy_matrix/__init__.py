"""The parts of accuracy.py: which runs there are, how one is measured, kept and shown."""
