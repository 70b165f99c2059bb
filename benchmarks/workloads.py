"""The table of workloads. Each builds its data, our call, the peers' calls and their check."""

import dataclasses
import functools

import densities
import discriminative
import forms
import jax
import numpy as np
import torch
from contest import Contest, Workload, disagreement, sklearn_fit
from pomegranate.bayes_classifier import BayesClassifier
from pomegranate.distributions import Normal
from problems import blobs, discrete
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


_GAUSSIAN_PEERS = {
    jp.naive_bayes: {"scikit-learn": sklearn_fit(GaussianNB), "pomegranate": _pomegranate("diag")},
    jp.lda: {"scikit-learn": sklearn_fit(LinearDiscriminantAnalysis, solver="lsqr")},
    jp.qda: {
        "scikit-learn": sklearn_fit(QuadraticDiscriminantAnalysis),
        "pomegranate": _pomegranate("full"),
    },
}


def _probabilities(model, x):
    if isinstance(model, BayesClassifier):
        x = torch.as_tensor(np.asarray(x))
    return model.predict_proba(x)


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
        lambda *models: disagreement(*(_probabilities(model, x[:2000]) for model in models)),
    )


def probabilities(recipe, workload):
    enough = dataclasses.replace(workload, rows=max(workload.rows, 2000))
    ours, x, y, _ = enough.data(blobs)
    if recipe is jp.logistic:
        model = jp.fit(recipe(), ours, y, prior=jp.L2(1.0))[0]
        fits = {"scikit-learn": sklearn_fit(LogisticRegression, solver="newton-cg", tol=1e-7)}
    else:
        model, fits = jp.fit(recipe(), ours, y)[0], _GAUSSIAN_PEERS[recipe]
    peers = {
        name: functools.partial(_probabilities, fit(x, y, None), x[: workload.rows])
        for name, fit in fits.items()
    }
    return Contest(
        functools.partial(model.predict_proba, ours[: workload.rows]), peers, disagreement
    )


_DISCRETE_PEERS = {
    "bernoulli": sklearn_fit(BernoulliNB, binarize=None),
    "categorical": sklearn_fit(CategoricalNB),
    "multinomial": sklearn_fit(MultinomialNB),
}


def discrete_fit(kind, workload):
    ours, x, y, weights = workload.data(functools.partial(discrete, kind))
    return Contest(
        lambda: jp.fit(jp.naive_bayes(kind), ours, y, weights=weights)[0],
        {"scikit-learn": functools.partial(_DISCRETE_PEERS[kind], x, y, weights)},
        lambda *models: disagreement(*(model.predict_proba(x[:2000]) for model in models)),
    )


def discrete_probabilities(kind, workload):
    ours, x, y, _ = workload.data(functools.partial(discrete, kind))
    model, peer = jp.fit(jp.naive_bayes(kind), ours, y)[0], _DISCRETE_PEERS[kind](x, y, None)
    peers = {"scikit-learn": lambda: peer.predict_proba(x)}
    return Contest(lambda: model.predict_proba(ours), peers, disagreement)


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
    Workload("logistic fit", discriminative.logistic_fit, 200_000, 100, 2, 5),
    Workload("logistic probabilities", _of(probabilities, jp.logistic), 200_000, 100, 2),
    Workload("softmax fit", discriminative.logistic_fit, 50_000, 100, 10, 25),
    Workload("ordinal fit", discriminative.ordinal_fit, 20_000, 20, 5, 50),
    Workload("MLP epoch", discriminative.network_epoch, 50_000, 100, 10),
    Workload("ridge fit", discriminative.ridge_fit, 200_000, 100, 2),
    Workload("SVM fit", discriminative.svm_fit, 100_000, 50, 2),
    Workload("kernel features", discriminative.kernel_fit, 20_000, 10, 2),
    Workload("penalty path", discriminative.penalty_path, 20_000, 50, 2),
    Workload("sparse Bayes fit", forms.sparse_bayes_fit, 100_000, 50_000, 20, form="sparse"),
    Workload(
        "sparse Bayes probabilities",
        forms.sparse_bayes_probabilities,
        100_000,
        50_000,
        20,
        form="sparse",
    ),
    Workload("sparse logistic fit", forms.sparse_logistic_fit, 100_000, 50_000, 2, form="sparse"),
    Workload("text frame, naive Bayes", forms.frame_bayes_fit, 200_000, 20, 5, form="text"),
    Workload("text frame, logistic", forms.frame_logistic_fit, 200_000, 20, 2, form="text"),
    Workload("1000 logistic fits", discriminative.many_logistic_fits, 200, 10, 2, 30),
    Workload("small logistic fit", discriminative.logistic_fit, 200, 10, 2),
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
    if workload.form in ("sparse", "text"):
        yield workload.vary(rows=rows // 10, columns=workload.columns * 4, classes=4)
        return
    yield workload.vary(rows=200, columns=10, classes=min(classes, 3))
    yield workload.vary(rows=rows * 4, columns=5, classes=min(classes, 3))
    yield workload.vary(rows=rows // 10, columns=300)
    if classes > 2:
        yield workload.vary(rows=rows // 2, columns=16, classes=50)
    weighted = "fit" in workload.name and not workload.name.startswith(
        ("LDA", "mixture", "ordinal")
    )
    for form in ("float64", "x64", "frame", "device", "weights"):
        if form != "weights" or weighted:
            yield workload.vary(form=form)
