"""Graphs as text and formulas."""
