"""The workloads that fit models of p(y | x)."""

import functools

import jax
import numpy as np
import optax
from contest import Contest, disagreement, sklearn_fit
from glum import GeneralizedLinearRegressor
from problems import blobs, correlated, graded
from scipy.special import log_softmax
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, Ridge
from sklearn.metrics import log_loss
from sklearn.model_selection import PredefinedSplit
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from statsmodels.miscmodels.ordinal_model import OrderedModel

import jaxprob as jp


def logistic_loss(model, x, y, weights):
    """Minus the log posterior at precision 1, in float64."""
    names = ("coef_", "intercept_") if hasattr(model, "coef_") else ("coefficients", "intercept")
    slopes, intercept = (np.asarray(getattr(model, name), float) for name in names)
    logits = (x if hasattr(x, "tocsr") else np.asarray(x, float)) @ np.atleast_2d(
        slopes
    ).T + intercept
    logits = np.c_[0 * logits, logits] if logits.shape[1] == 1 else logits
    logs = log_softmax(logits, 1)[np.arange(len(y)), y]
    return (slopes**2).sum() / 2 - (logs if weights is None else weights * logs).sum()


def loosest(fit, reaches):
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
        return sklearn_fit(LogisticRegression, solver=solver, tol=tolerance)(theirs, y, weights)

    def glum(tolerance):
        alpha = 1 / (len(y) if weights is None else weights.sum())
        model = GeneralizedLinearRegressor(
            family="binomial", alpha=alpha, l1_ratio=0, gradient_tol=tolerance
        )
        return model.fit(x, y, sample_weight=weights)

    def shortfall(*models):
        return np.ptp([logistic_loss(model, x, y, weights) for model in models]) / 0.01

    solvers = ["newton-cholesky"] if workload.columns * workload.classes < 5000 else ["newton-cg"]
    if workload.rows * workload.classes <= 20_000:
        solvers = sorted({*solvers, "lbfgs", "newton-cg"})
    peers = {f"scikit-learn {solver}": functools.partial(sklearn, solver) for solver in solvers}
    if workload.classes == 2:
        peers["glum"] = glum

    def tuned(found):
        def reaches(model):
            return shortfall(found, model) <= 1

        return {name: loosest(peer, reaches) for name, peer in peers.items()}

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
        return disagreement(ours, [m.predict_proba(x) for m, x in zip(others, xs, strict=True)])

    return Contest(lambda: fit(xs, ys), {"scikit-learn loop": loop}, shortfall)


def ordinal_fit(workload):
    ours, x, y, _ = workload.data(graded)

    def statsmodels():
        model = OrderedModel(y, np.asarray(x, float), distr="logit")
        return model.fit(method="lbfgs", disp=False, skip_hessian=True)

    return Contest(
        lambda: jp.fit(jp.ordinal(), ours, y, prior=jp.Flat())[0],
        {"statsmodels lbfgs": statsmodels},
        lambda model, peer: disagreement(model.predict_proba(ours), peer.predict()),
    )


def network_epoch(workload):
    """The starts differ, so the answers agree if our loss is within 5% of the peer's."""
    ours, x, y, _ = workload.data(blobs)
    method = jp.Minibatch(optax.adam(1e-3), 200, 1)
    peer = MLPClassifier((128, 128), batch_size=200, max_iter=1, random_state=0)

    def shortfall(*models):
        losses = [log_loss(y, np.asarray(model.predict_proba(x))) for model in models]
        return (losses[0] / losses[1] - 1) / 0.05

    return Contest(
        lambda: jp.fit(jp.mlp((128, 128)), ours, y, method=method)[0],
        {"scikit-learn": lambda: peer.fit(x, y)},
        shortfall,
    )


def ridge_fit(workload):
    ours, x, y, weights = workload.data(correlated)
    y = (y + np.random.default_rng(2).normal(size=len(y))).astype(np.float32)
    return Contest(
        lambda: jp.fit(jp.ridge(), ours, y, weights=weights, prior=jp.L2(1.0))[0],
        {"scikit-learn": lambda: sklearn_fit(Ridge)(x, y, weights)},
        lambda *models: disagreement(*(model.predict(x[:2000]) for model in models)),
    )


def svm_fit(workload):
    ours, x, y, weights = workload.data(correlated)

    def liblinear(tolerance):
        return sklearn_fit(LinearSVC, tol=tolerance)(x, y, weights)

    def shortfall(model, peer):
        return disagreement(model.margins(x[:2000]), peer.decision_function(x[:2000])) / 4

    return Contest(
        lambda: jp.fit(jp.svm(), ours, y, weights=weights, prior=jp.L2(1.0, intercept=True))[0],
        lambda found: {"scikit-learn": loosest(liblinear, lambda m: shortfall(found, m) <= 1)},
        shortfall,
    )


def kernel_fit(workload):
    """Each side draws its own 300 centres, so the answers agree if the losses do, to 1%."""
    ours, x, y, _ = workload.data(blobs)
    length, count = workload.columns**0.5, min(300, workload.rows)
    recipe = jp.logistic(jp.features.Nystroem(count, length))

    def sklearn(solver, tolerance):
        features = Nystroem(gamma=0.5 / length**2, n_components=count, random_state=0)
        classifier = LogisticRegression(solver=solver, tol=tolerance, max_iter=1000)
        return make_pipeline(features, classifier).fit(x, y)

    def loss(pipeline):
        return logistic_loss(pipeline[1], pipeline[0].transform(x), y, None)

    def tuned(_):
        least = loss(sklearn("newton-cholesky", 1e-8))
        return {
            f"scikit-learn {solver}": loosest(
                functools.partial(sklearn, solver), lambda found: loss(found) < least + 0.01
            )
            for solver in ("lbfgs", "newton-cholesky")
        }

    def shortfall(*models):
        losses = [log_loss(y, np.asarray(model.predict_proba(x))) for model in models]
        return abs(losses[0] / losses[1] - 1) / 0.01

    return Contest(
        lambda: jp.fit(recipe, ours, y, prior=jp.L2(1.0))[0],
        tuned,
        shortfall,
    )


def penalty_path(workload):
    """Ten penalties by five folds, and then the fit with the best."""
    ours, x, y, _ = workload.data(correlated)
    precisions, folds = np.logspace(3, -1, 10), np.arange(len(y)) % 5
    priors = [jp.L2(each) for each in precisions]
    peer = LogisticRegressionCV(
        Cs=1 / precisions,
        l1_ratios=(0,),
        cv=PredefinedSplit(folds),
        scoring="neg_log_loss",
        solver="newton-cholesky",
        use_legacy_attributes=False,
    )
    return Contest(
        lambda: jp.select(jp.logistic(), ours, y, priors=priors, folds=folds)[1].scores,
        {"scikit-learn": lambda: -peer.fit(x, y).scores_.mean(0).ravel()},
        disagreement,
    )
