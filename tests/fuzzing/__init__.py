"""Compares compiled code with the unoptimized graph in NumPy, on random graphs. `python tests/fuzz.py` runs it."""
