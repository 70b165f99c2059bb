"""Probabilistic classifiers and density models in JAX."""

import importlib
from types import ModuleType

from jaxprob import features
from jaxprob.analysis.conversion import to_linear
from jaxprob.analysis.criteria import aic, bic
from jaxprob.analysis.decisions import decide
from jaxprob.analysis.imputation import impute
from jaxprob.analysis.inference import summary
from jaxprob.analysis.outliers import outlier_scores, outlier_threshold
from jaxprob.analysis.selection import select
from jaxprob.analysis.validation import cross_validate
from jaxprob.conditional.links import Link
from jaxprob.conditional.model import Conditional
from jaxprob.data.batches import Batches
from jaxprob.data.placing import shard
from jaxprob.distributions.alias import AliasTable
from jaxprob.distributions.bernoulli import Bernoulli, Binomial, Geometric
from jaxprob.distributions.beta import Beta
from jaxprob.distributions.categorical import Categorical
from jaxprob.distributions.dirichlet import Dirichlet
from jaxprob.distributions.gaussian import Gaussian
from jaxprob.distributions.kde import KDE
from jaxprob.distributions.multinomial import Multinomial
from jaxprob.distributions.poisson import Poisson
from jaxprob.distributions.product import Product
from jaxprob.fitting.closed_form import ClosedForm
from jaxprob.fitting.conjugate_gradient import conjugate_gradient
from jaxprob.fitting.em import EM
from jaxprob.fitting.em_step import em_step
from jaxprob.fitting.fit import fit
from jaxprob.fitting.full_batch import FullBatch
from jaxprob.fitting.gradient_step import gradient_step
from jaxprob.fitting.initialize import initialize
from jaxprob.fitting.method import Info, Statistics
from jaxprob.fitting.minibatch import Minibatch
from jaxprob.fitting.newton import Newton
from jaxprob.fitting.online import Online
from jaxprob.fitting.recipe import Recipe
from jaxprob.fitting.statistics import from_statistics, merge, statistics
from jaxprob.generative.custom import Components
from jaxprob.generative.mixture import Mixture
from jaxprob.numerics.status import FitWarning, Status
from jaxprob.objectives import log_likelihood, log_posterior, partition
from jaxprob.priors import L2, Flat, Pseudocount, Shrinkage
from jaxprob.recipes.conditional import (
    conditional_table,
    logistic,
    mlp,
    network,
    ordinal,
    ridge,
    svm,
)
from jaxprob.recipes.densities import custom, gmm, kde, mixture
from jaxprob.recipes.generative import full_bayes, kde_classifier, lda, mda, naive_bayes, qda
from jaxprob.storage.files import load, save

__all__ = [
    "EM",
    "KDE",
    "L2",
    "AliasTable",
    "Batches",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "ClosedForm",
    "Components",
    "Conditional",
    "Dirichlet",
    "FitWarning",
    "Flat",
    "FullBatch",
    "Gaussian",
    "Geometric",
    "Info",
    "Link",
    "Minibatch",
    "Mixture",
    "Multinomial",
    "Newton",
    "Online",
    "Poisson",
    "Product",
    "Pseudocount",
    "Recipe",
    "Shrinkage",
    "Statistics",
    "Status",
    "aic",
    "bic",
    "conditional_table",
    "conjugate_gradient",
    "cross_validate",
    "custom",
    "decide",
    "em_step",
    "features",
    "fit",
    "from_statistics",
    "full_bayes",
    "gmm",
    "gradient_step",
    "impute",
    "initialize",
    "kde",
    "kde_classifier",
    "lda",
    "load",
    "log_likelihood",
    "log_posterior",
    "logistic",
    "mda",
    "merge",
    "mixture",
    "mlp",
    "naive_bayes",
    "network",
    "ordinal",
    "outlier_scores",
    "outlier_threshold",
    "partition",
    "qda",
    "ridge",
    "save",
    "select",
    "shard",
    "statistics",
    "summary",
    "svm",
    "to_linear",
]


def __getattr__(name: str) -> ModuleType:
    """Import an optional edge only when it is asked for."""
    if name in ("plot", "sklearn"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
