"""Collects stages from tensors that are given as index expressions."""
