"""Measuring servers side by side: the servers, the load on them, and the report of `hits.py`."""
