"""Interfaces of release 0.1.0 that only outside programs use. `moved.py` gives them their import paths."""
