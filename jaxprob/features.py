"""Feature maps, for the `features=` of `logistic`, `ordinal`, `svm`, `ridge` and `mlp`."""

from jaxprob.conditional.bases import Periodic, Polynomial
from jaxprob.conditional.kernel_maps import RBF, Fourier, Kernel, Nystroem

__all__ = ["RBF", "Fourier", "Kernel", "Nystroem", "Periodic", "Polynomial"]
