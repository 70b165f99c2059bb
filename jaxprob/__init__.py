"""Probabilistic classifiers and density models in JAX."""

from jaxprob.conditional.model import Conditional
from jaxprob.distributions.categorical import Categorical
from jaxprob.fitting.closed_form import ClosedForm
from jaxprob.fitting.fit import fit, initialize
from jaxprob.fitting.full_batch import FullBatch
from jaxprob.fitting.method import Info
from jaxprob.fitting.newton import Newton
from jaxprob.fitting.recipe import Recipe
from jaxprob.fitting.statistics import Statistics, from_statistics, merge, statistics
from jaxprob.generative.mixture import Mixture
from jaxprob.numerics.status import FitWarning, Status
from jaxprob.objectives import log_likelihood, log_posterior, partition
from jaxprob.priors import L2, Flat, Shrinkage
from jaxprob.recipes import lda, logistic, naive_bayes, qda

__all__ = [
    "L2",
    "Categorical",
    "ClosedForm",
    "Conditional",
    "FitWarning",
    "Flat",
    "FullBatch",
    "Info",
    "Mixture",
    "Newton",
    "Recipe",
    "Shrinkage",
    "Statistics",
    "Status",
    "fit",
    "from_statistics",
    "initialize",
    "lda",
    "log_likelihood",
    "log_posterior",
    "logistic",
    "merge",
    "naive_bayes",
    "partition",
    "qda",
    "statistics",
]
