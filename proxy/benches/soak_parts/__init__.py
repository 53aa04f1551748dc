"""The parts of the soak: its objects, its clients, its disturbances and its record."""
