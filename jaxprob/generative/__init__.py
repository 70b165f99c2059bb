"""`Mixture` and its families of components."""
