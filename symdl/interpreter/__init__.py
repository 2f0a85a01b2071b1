"""Runs graphs in NumPy."""
