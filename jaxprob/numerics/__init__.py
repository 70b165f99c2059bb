"""Arithmetic that stays right in float32, and the plumbing for pure functions."""
