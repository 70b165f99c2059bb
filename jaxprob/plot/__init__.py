"""Figures, drawn with matplotlib. Each function takes an optional `ax`, and returns it.

>>> ax = jp.plot.decision_regions(jp.fit(jp.lda(), x, y)[0], x, y, columns=(2, 3))
>>> ax.get_xlabel()
'x2'
"""

from jaxprob.plot.assessment import calibration, validation_curve
from jaxprob.plot.effects import coefficients, contributions
from jaxprob.plot.generative import densities, ellipses, responsibilities
from jaxprob.plot.optimisation import ascent, convergence
from jaxprob.plot.regions import decision_regions, probability_contours
from jaxprob.plot.simplex import simplex

__all__ = [
    "ascent",
    "calibration",
    "coefficients",
    "contributions",
    "convergence",
    "decision_regions",
    "densities",
    "ellipses",
    "probability_contours",
    "responsibilities",
    "simplex",
    "validation_curve",
]
