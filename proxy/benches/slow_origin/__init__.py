"""An origin that is far away, and the ways to train from it."""
