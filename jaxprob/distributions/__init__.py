"""Distributions, one family to a file."""
