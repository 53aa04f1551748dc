"""The parts of the soak: its origins and data, its clients, its disturbances and its record."""
