"""Graphs made from graphs: gradients, batches, copies and users' operations."""
