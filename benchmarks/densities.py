"""Contests of mixtures and kernel estimates."""

import functools

import gmmx
import jax
import numpy as np
import torch
from contest import Contest
from pomegranate.distributions import Normal
from pomegranate.gmm import GeneralMixtureModel
from problems import blobs, clusters
from scipy.stats import gaussian_kde
from sklearn.impute import SimpleImputer
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KernelDensity

import jaxprob as jp

STEPS = 10
# A fit is as good as another if it comes within so many nats a row.
SAME_LIKELIHOOD = 1e-4


def em_steps(covariance, workload):
    """Plain steps from one start, which must end at the same means."""
    ours, x, *_ = workload.data(clusters)
    plain, count, columns = np.asarray(x), workload.classes, workload.columns
    means = plain[:count].copy()
    unit = np.tile(np.eye(columns) if covariance == "full" else np.ones(columns), (count, 1, 1))
    unit = (unit if covariance == "full" else unit[:, 0]).astype(plain.dtype)
    start = jp.Mixture.from_gaussians(means, covariance=covariance)
    method = jp.EM(max_steps=STEPS, tol=0, accelerate=False)

    def sklearn():
        given = {
            "means_init": means,
            "precisions_init": unit,
            "weights_init": np.ones(count) / count,
        }
        options = {"max_iter": STEPS, "tol": 0, "init_params": "random_from_data", **given}
        return GaussianMixture(count, covariance_type=covariance, **options).fit(x).means_

    def pomegranate():
        parts = [
            Normal(*map(torch.tensor, pair), covariance) for pair in zip(means, unit, strict=True)
        ]
        model = GeneralMixtureModel(parts, max_iter=STEPS).to(torch.tensor(means).dtype)
        model.tol = -np.inf
        return np.array([part.means for part in model.fit(torch.as_tensor(plain)).distributions])

    def with_gmmx():
        model = gmmx.GaussianMixtureModelJax.from_squeezed(
            means, unit, np.ones(count, plain.dtype) / count, covariance
        )
        return gmmx.EMFitter(max_iter=STEPS, tol=0).fit(plain, model).gmm.means_numpy

    return Contest(
        lambda: jp.fit(start, ours, method=method)[0].means,
        {"scikit-learn": sklearn, "pomegranate": pomegranate, "gmmx": with_gmmx},
        lambda ours, theirs: np.abs(ours - theirs).max() / 0.02,
    )


def whole_fit(workload):
    """Default settings, against the loosest tolerance at which the peer is as likely."""
    ours, x, *_ = workload.data(clusters)

    def sklearn(tol):
        return GaussianMixture(workload.classes, tol=tol, max_iter=2000, random_state=0).fit(x)

    def shortfall(ours, theirs):
        return (np.asarray(ours.log_prob(x), float).mean() - theirs.score(x)) / SAME_LIKELIHOOD

    def peers(answer):
        tolerances = 10.0 ** -np.arange(3, 8)
        enough = next((tol for tol in tolerances if shortfall(answer, sklearn(tol)) <= 1), 1e-7)
        return {f"scikit-learn, tol={enough:g}": functools.partial(sklearn, enough)}

    return Contest(lambda: jp.fit(jp.gmm(workload.classes), ours)[0], peers, shortfall)


def fit_with_holes(workload):
    """No peer fits this model. The nearest fills in means, which must be no more likely."""

    def holed(*shape):
        x, y = clusters(*shape)
        x[np.random.default_rng(1).random(x.shape) < 0.1] = np.nan
        return x, y

    ours, x, *_ = workload.data(holed)

    def sklearn():
        model = GaussianMixture(workload.classes, tol=1e-5, max_iter=2000, random_state=0)
        return model.fit(SimpleImputer().fit_transform(x))

    def shortfall(ours, theirs):
        theirs = jp.Mixture.from_gaussians(theirs.means_, theirs.covariances_, theirs.weights_)
        return (theirs.log_prob(x) - ours.log_prob(x)).mean() / SAME_LIKELIHOOD

    peers = {"scikit-learn, means filled in": sklearn}
    return Contest(lambda: jp.fit(jp.gmm(workload.classes), ours)[0], peers, shortfall)


def kde_densities(workload):
    """Log densities of a fifth as many new rows. White points make SciPy's kernel a product."""

    def white(rows, columns, classes):
        x, y = blobs(rows, columns, classes)
        x = np.linalg.solve(np.linalg.cholesky(np.cov(x.T)), x.T).T
        return np.ascontiguousarray(x, np.float32), y

    ours, x, *_ = workload.data(white)
    query = 0.9 * np.asarray(x)[: workload.rows // 5] + np.float32(0.1)
    own_query = jax.device_put(query) if workload.form == "device" else query
    model, scipy = jp.fit(jp.kde(), ours)[0], gaussian_kde(np.asarray(x).T)
    sklearn = KernelDensity(bandwidth=scipy.factor).fit(np.asarray(x))
    peers = {
        "SciPy": lambda: np.log(scipy.pdf(query.T)),
        "scikit-learn": lambda: sklearn.score_samples(query),
    }
    return Contest(
        lambda: model.log_prob(own_query), peers, lambda a, b: np.abs(a - b).max() / 1e-3
    )
