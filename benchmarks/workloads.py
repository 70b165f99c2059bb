"""The table of workloads. Each builds its data, our call, the peers' calls and their check."""

import dataclasses
import functools

import densities
import jax
import numpy as np
import torch
from contest import Contest, Workload
from glum import GeneralizedLinearRegressor
from pomegranate.bayes_classifier import BayesClassifier
from pomegranate.distributions import Normal
from problems import blobs, correlated, discrete
from scipy.special import log_softmax
from scipy.stats.sampling import DiscreteAliasUrn
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import BernoulliNB, CategoricalNB, GaussianNB, MultinomialNB

import jaxprob as jp


def _pomegranate(covariance):
    def fit(x, y, weights):
        components = [Normal(covariance_type=covariance) for _ in range(y.max() + 1)]
        x = torch.as_tensor(np.asarray(x))
        weights = None if weights is None else torch.as_tensor(weights, dtype=x.dtype)[:, None]
        model = BayesClassifier(components).to(x.dtype)
        return model.fit(x, torch.as_tensor(y), sample_weight=weights)

    return fit


def _sklearn(estimator, **options):
    def fit(x, y, weights):
        weighting = {} if weights is None else {"sample_weight": weights}
        return estimator(**options).fit(x, y, **weighting)

    return fit


_GAUSSIAN_PEERS = {
    jp.naive_bayes: {"scikit-learn": _sklearn(GaussianNB), "pomegranate": _pomegranate("diag")},
    jp.lda: {"scikit-learn": _sklearn(LinearDiscriminantAnalysis, solver="lsqr")},
    jp.qda: {
        "scikit-learn": _sklearn(QuadraticDiscriminantAnalysis),
        "pomegranate": _pomegranate("full"),
    },
}


def _probabilities(model, x):
    if isinstance(model, BayesClassifier):
        x = torch.as_tensor(np.asarray(x))
    return model.predict_proba(x)


def _disagreement(ours, theirs):
    return np.abs(np.asarray(ours) - np.asarray(theirs)).max() / 1e-3


def gaussian_fit(recipe, workload):
    ours, x, y, weights = workload.data(blobs)
    peers = {
        name: functools.partial(fit, x, y, weights)
        for name, fit in _GAUSSIAN_PEERS[recipe].items()
        # Of scikit-learn's Gaussian classifiers, only naive Bayes takes weights.
        if weights is None or name != "scikit-learn" or recipe is jp.naive_bayes
    }
    return Contest(
        lambda: jp.fit(recipe(), ours, y, weights=weights)[0],
        peers,
        lambda *models: _disagreement(*(_probabilities(model, x[:2000]) for model in models)),
    )


def probabilities(recipe, workload):
    enough = dataclasses.replace(workload, rows=max(workload.rows, 2000))
    ours, x, y, _ = enough.data(blobs)
    if recipe is jp.logistic:
        model = jp.fit(recipe(), ours, y, prior=jp.L2(1.0))[0]
        fits = {"scikit-learn": _sklearn(LogisticRegression, solver="newton-cg", tol=1e-7)}
    else:
        model, fits = jp.fit(recipe(), ours, y)[0], _GAUSSIAN_PEERS[recipe]
    peers = {
        name: functools.partial(_probabilities, fit(x, y, None), x[: workload.rows])
        for name, fit in fits.items()
    }
    return Contest(
        functools.partial(model.predict_proba, ours[: workload.rows]), peers, _disagreement
    )


def _loss(model, x, y, weights):
    """Minus the log posterior at precision 1, in float64."""
    names = ("coef_", "intercept_") if hasattr(model, "coef_") else ("coefficients", "intercept")
    slopes, intercept = (np.asarray(getattr(model, name), float) for name in names)
    logits = np.asarray(x, float) @ np.atleast_2d(slopes).T + intercept
    logits = np.c_[0 * logits, logits] if logits.shape[1] == 1 else logits
    logs = log_softmax(logits, 1)[np.arange(len(y)), y]
    return (slopes**2).sum() / 2 - (logs if weights is None else weights * logs).sum()


def _loosest(fit, reaches):
    """Return the fit at the loosest tolerance that reaches the optimum, or else the tightest."""
    for tolerance in (1e-3, 1e-4, 1e-5, 1e-6, 1e-8):
        if reaches(fit(tolerance)):
            break
    return functools.partial(fit, tolerance)


def logistic_fit(workload):
    ours, x, y, weights = workload.data(correlated)
    # scikit-learn's softmax Hessian is singular in float32.
    theirs = x.astype(float) if workload.classes > 2 else x

    def fit():
        return jp.fit(jp.logistic(), ours, y, weights=weights, prior=jp.L2(1.0))[0]

    def sklearn(solver, tolerance):
        return _sklearn(LogisticRegression, solver=solver, tol=tolerance)(theirs, y, weights)

    def glum(tolerance):
        alpha = 1 / (len(y) if weights is None else weights.sum())
        model = GeneralizedLinearRegressor(
            family="binomial", alpha=alpha, l1_ratio=0, gradient_tol=tolerance
        )
        return model.fit(x, y, sample_weight=weights)

    def shortfall(*models):
        return np.ptp([_loss(model, x, y, weights) for model in models]) / 0.01

    solvers = ["newton-cholesky"] if workload.columns * workload.classes < 5000 else ["newton-cg"]
    if workload.rows * workload.classes <= 20_000:
        solvers = sorted({*solvers, "lbfgs", "newton-cg"})
    peers = {f"scikit-learn {solver}": functools.partial(sklearn, solver) for solver in solvers}
    if workload.classes == 2:
        peers["glum"] = glum

    def tuned(found):
        def reaches(model):
            return shortfall(found, model) <= 1

        return {name: _loosest(peer, reaches) for name, peer in peers.items()}

    return Contest(fit, tuned, shortfall)


def many_logistic_fits(workload):
    sets = [correlated(workload.rows, workload.columns, 2, seed) for seed in range(1000)]
    xs, ys = map(np.stack, zip(*sets, strict=True))

    @jax.jit
    @jax.vmap
    def fit(x, y):
        return jp.fit(jp.logistic(classes=2), x, y, prior=jp.L2(1.0))[0]

    def loop():
        return [LogisticRegression(solver="newton-cholesky").fit(x, y) for x, y in sets]

    def shortfall(models, others):
        ours = jax.vmap(jp.Conditional.predict_proba)(models, xs)
        return _disagreement(ours, [m.predict_proba(x) for m, x in zip(others, xs, strict=True)])

    return Contest(lambda: fit(xs, ys), {"scikit-learn loop": loop}, shortfall)


_DISCRETE_PEERS = {
    "bernoulli": _sklearn(BernoulliNB, binarize=None),
    "categorical": _sklearn(CategoricalNB),
    "multinomial": _sklearn(MultinomialNB),
}


def discrete_fit(kind, workload):
    ours, x, y, weights = workload.data(functools.partial(discrete, kind))
    return Contest(
        lambda: jp.fit(jp.naive_bayes(kind), ours, y, weights=weights)[0],
        {"scikit-learn": functools.partial(_DISCRETE_PEERS[kind], x, y, weights)},
        lambda *models: _disagreement(*(model.predict_proba(x[:2000]) for model in models)),
    )


def discrete_probabilities(kind, workload):
    ours, x, y, _ = workload.data(functools.partial(discrete, kind))
    model, peer = jp.fit(jp.naive_bayes(kind), ours, y)[0], _DISCRETE_PEERS[kind](x, y, None)
    peers = {"scikit-learn": lambda: peer.predict_proba(x)}
    return Contest(lambda: model.predict_proba(ours), peers, _disagreement)


def draws(workload):
    """Both sides build their table and then draw."""
    count, key, rng = workload.rows, jax.random.key(0), np.random.default_rng(0)
    probs = rng.dirichlet(np.ones(workload.classes))

    def shortfall(*samples):
        counts = [np.bincount(sample, minlength=len(probs)) for sample in samples]
        return np.abs(np.cumsum(counts[0] - counts[1])).max() / (3 * count**0.5)

    return Contest(
        lambda: jp.AliasTable.from_probs(probs).sample(key, count),
        {"SciPy alias urn": lambda: DiscreteAliasUrn(probs, random_state=rng).rvs(count)},
        shortfall,
    )


def _of(contest, recipe):
    return functools.partial(contest, recipe)


WORKLOADS = [
    Workload("naive Bayes fit", _of(gaussian_fit, jp.naive_bayes), 500_000, 64, 10, 4),
    Workload("naive Bayes probabilities", _of(probabilities, jp.naive_bayes), 500_000, 64, 10, 6),
    Workload("LDA fit", _of(gaussian_fit, jp.lda), 500_000, 64, 10, 6),
    Workload("LDA probabilities", _of(probabilities, jp.lda), 500_000, 64, 10, 3),
    Workload("QDA fit", _of(gaussian_fit, jp.qda), 500_000, 64, 10, 2),
    Workload("QDA probabilities", _of(probabilities, jp.qda), 500_000, 64, 10, 3.5),
    Workload("Bernoulli fit", _of(discrete_fit, "bernoulli"), 100_000, 784, 10, 3),
    Workload("Bernoulli probabilities", _of(discrete_probabilities, "bernoulli"), 100_000, 784, 10),
    Workload("categorical fit", _of(discrete_fit, "categorical"), 200_000, 50, 10, 15),
    Workload(
        "categorical probabilities", _of(discrete_probabilities, "categorical"), 200_000, 50, 10
    ),
    Workload("multinomial fit", _of(discrete_fit, "multinomial"), 50_000, 1000, 20),
    Workload(
        "multinomial probabilities", _of(discrete_probabilities, "multinomial"), 50_000, 1000, 20
    ),
    Workload("draws", draws, 10_000_000, 1, 100_000),
    Workload("10 EM steps, full", _of(densities.em_steps, "full"), 200_000, 16, 16, 3),
    Workload("10 EM steps, diagonal", _of(densities.em_steps, "diag"), 200_000, 16, 16, 3),
    Workload("mixture fit", densities.whole_fit, 50_000, 8, 5),
    Workload("mixture fit, 10% missing", densities.fit_with_holes, 50_000, 8, 5),
    Workload("KDE densities", densities.kde_densities, 20_000, 8, 1, 12),
    Workload("logistic fit", logistic_fit, 200_000, 100, 2, 5),
    Workload("logistic probabilities", _of(probabilities, jp.logistic), 200_000, 100, 2),
    Workload("softmax fit", logistic_fit, 50_000, 100, 10, 25),
    Workload("1000 logistic fits", many_logistic_fits, 200, 10, 2, 30),
    Workload("small logistic fit", logistic_fit, 200, 10, 2),
    Workload("one row's probabilities", _of(probabilities, jp.logistic), 1, 10, 2),
]


def variations(workload):
    """The same work on other shapes and forms of data."""
    if workload.rows < 10_000:
        return
    rows, classes = workload.rows, workload.classes
    yield workload.vary(rows=rows // 100)
    if workload.contest is draws:
        yield from (workload.vary(classes=count) for count in (10, 5_000_000))
        return
    yield workload.vary(rows=200, columns=10, classes=min(classes, 3))
    yield workload.vary(rows=rows * 4, columns=5, classes=min(classes, 3))
    yield workload.vary(rows=rows // 10, columns=300)
    if classes > 2:
        yield workload.vary(rows=rows // 2, columns=16, classes=50)
    weighted = "fit" in workload.name and not workload.name.startswith(("LDA", "mixture"))
    for form in ("float64", "x64", "frame", "device", "weights"):
        if form != "weights" or weighted:
            yield workload.vary(form=form)
