"""Formulas to and from SymPy."""
