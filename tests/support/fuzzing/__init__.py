"""Compares compiled random graphs with the interpreter and with PyTorch. `python -m tools.fuzz` runs it."""
