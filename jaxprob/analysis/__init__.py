"""What to do with a fitted model."""
