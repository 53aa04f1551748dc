"""The ways to train on loose objects from an origin that is far away."""
