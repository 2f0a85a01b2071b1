"""What follows from a graph without running it: extents, checks and NumPy forms."""
