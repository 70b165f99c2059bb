"""The classes that a file may name. Their names and fields are part of the format."""

from jaxprob import priors
from jaxprob.conditional import bases, feature_map, kernel_maps, links
from jaxprob.conditional.linear import Linear
from jaxprob.conditional.model import Conditional
from jaxprob.conditional.networks import Perceptron
from jaxprob.conditional.ordinal import OrdinalLink
from jaxprob.conditional.table import Table
from jaxprob.data.columns import Group
from jaxprob.data.factors import Factor
from jaxprob.data.labels import Labels
from jaxprob.data.patterns import Patterns
from jaxprob.data.schema import Schema
from jaxprob.data.units import Units
from jaxprob.distributions.bernoulli import Bernoulli, Binomial, Geometric
from jaxprob.distributions.beta import Beta
from jaxprob.distributions.categorical import Categorical
from jaxprob.distributions.dirichlet import Dirichlet
from jaxprob.distributions.gaussian import Gaussian
from jaxprob.distributions.kde import KDE
from jaxprob.distributions.multinomial import Multinomial
from jaxprob.distributions.poisson import Poisson
from jaxprob.distributions.product import Product
from jaxprob.generative.bernoullis import Bernoullis
from jaxprob.generative.categoricals import Categoricals
from jaxprob.generative.gaussians import Gaussians
from jaxprob.generative.kernels import Kernels, Smoothing
from jaxprob.generative.mixture import Mixture
from jaxprob.generative.multinomials import Multinomials
from jaxprob.generative.poissons import Poissons
from jaxprob.generative.products import Products
from jaxprob.generative.tables import Tables
from jaxprob.numerics.kernels import Points

_DATA = Schema, Labels, Group, Factor, Units, Patterns
_PRIORS = priors.Flat, priors.L2, priors.Pseudocount, priors.Shrinkage, priors.Floor
_FAMILIES = Gaussians, Bernoullis, Categoricals, Multinomials, Poissons, Products, Tables
_KERNELS = Kernels, Smoothing, Points, KDE
_FUNCTIONS = Linear, Perceptron, Table
_LINKS = links.BernoulliLink, links.SoftmaxLink, links.GaussianLink, OrdinalLink
_HINGES = links.HingeLink, links.SquaredHingeLink
_COMBINED_MAPS = feature_map.Checked, feature_map.Chain, feature_map.Beside, feature_map.On
_MAPS = bases.Polynomial, bases.Periodic, kernel_maps.RBF, kernel_maps.Fourier
_WHITENED_MAPS = kernel_maps.Kernel, kernel_maps.Nystroem
_COUNTS = Bernoulli, Binomial, Geometric, Poisson, Categorical, Multinomial
_DENSITIES = Beta, Dirichlet, Gaussian, Product

KINDS: dict[str, type] = {
    kind.__name__: kind
    for kinds in (
        (Mixture, Conditional),
        _DATA, _PRIORS, _FAMILIES, _KERNELS, _FUNCTIONS, _LINKS, _HINGES,
        _COMBINED_MAPS, _MAPS, _WHITENED_MAPS, _COUNTS, _DENSITIES,
    )
    for kind in kinds
}  # fmt: skip
