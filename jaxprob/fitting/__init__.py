"""`fit` and its methods."""
