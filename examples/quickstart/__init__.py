"""Trains a small model through Awning with plain boto3. Start it with `examples/quickstart/run`."""
