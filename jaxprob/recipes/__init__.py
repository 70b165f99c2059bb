"""The models that `fit` can build."""
