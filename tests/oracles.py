"""Data, and plain float64 formulas that say what the answers must be."""

import contextlib

import jax
import numpy as np
from scipy.special import log_softmax, logsumexp, softmax
from scipy.stats import multivariate_normal, norm


def blobs(rows=200, columns=2, gap=3.0):
    """Two classes that differ in the first column alone."""
    y = np.arange(rows) % 2
    x = np.random.default_rng(0).normal(size=(rows, columns))
    x[:, 0] += gap * y
    return x, y


def overlapping(rows=120, columns=4, classes=3, seed=0):
    """Correlated classes of different sizes and spreads, which no plane separates."""
    rng = np.random.default_rng(seed)
    shares = np.arange(classes) + classes
    y = rng.permutation(
        np.repeat(np.arange(classes), np.ceil(rows * shares / shares.sum()).astype(int))
    )[:rows]
    noise = rng.normal(size=(rows, columns)) * rng.uniform(0.8, 1.3, (classes, columns))[y]
    x = noise + rng.normal(size=(classes, columns))[y] / columns**0.5
    return x + 0.5 * np.roll(x, 1, axis=1), y


def gaussian_parameters(x, y, form, unbiased=False):
    """Return the proportions, the means and a covariance matrix for each class."""
    groups = [np.asarray(x, float)[y == label] for label in np.unique(y)]
    counts = np.array([len(group) for group in groups])
    means = np.array([group.mean(0) for group in groups])
    scatters = np.array([(g - mean).T @ (g - mean) for g, mean in zip(groups, means, strict=True)])
    divisors = counts - unbiased
    covariances = scatters / divisors[:, None, None]
    if form == "tied":
        covariances[:] = scatters.sum(0) / divisors.sum()
    if form == "diag":
        covariances *= np.eye(x.shape[1])
    return counts / counts.sum(), means, covariances


def gaussian_joint(query, proportions, means, covariances):
    """Return log p(x, y) for each row and class."""
    logs = []
    for mean, covariance in zip(means, covariances, strict=True):
        scale = np.sqrt(np.diag(covariance))
        density = multivariate_normal(cov=covariance / scale / scale[:, None])
        logs.append(density.logpdf((np.asarray(query, float) - mean) / scale) - np.log(scale).sum())
    return np.log(proportions) + np.column_stack(logs)


def gaussian_posterior(x, y, form, query=None):
    return softmax(
        gaussian_joint(x if query is None else query, *gaussian_parameters(x, y, form)), 1
    )


def softmax_optimum(x, y, precision=0.0, weights=None, intercept_precision=0.0):
    """Return logistic regression's probabilities and objective, by float64 Newton on a QR basis.

    An infinite `intercept_precision` leaves the intercept out.
    """
    x, classes = np.asarray(x, float), y.max() + 1
    weights = np.ones(len(x)) if weights is None else np.asarray(weights, float)
    precisions = np.broadcast_to(precision, x.shape[1])
    if np.isfinite(intercept_precision):
        x = np.c_[x - (intercept_precision == 0) * x.mean(0), np.ones(len(x))]
        precisions = np.r_[precisions, intercept_precision]
    basis = np.linalg.qr(np.r_[x, np.diag(np.sqrt(precisions))])[0]
    design, penalty = basis[: len(x)], basis[len(x) :].T @ basis[len(x) :]
    lift = np.array([[0.0], [1.0]]) if classes == 2 else np.eye(classes)

    def objective(theta):
        logs = log_softmax(design @ theta.T @ lift.T, 1)
        return weights @ logs[np.arange(len(y)), y] - (theta @ penalty * theta).sum() / 2

    theta = np.zeros((lift.shape[1], design.shape[1]))
    for _ in range(100):
        p = softmax(design @ theta.T @ lift.T, 1)
        slope = ((np.eye(classes)[y] - p) @ lift * weights[:, None]).T @ design - theta @ penalty
        spread = lift.T @ (p[:, :, None] * (np.eye(classes) - p[:, None])) @ lift
        weighted = spread * weights[:, None, None]
        curve = np.block(
            [[design.T * c @ design for c in row] for row in weighted.transpose(1, 2, 0)]
        )
        curve += np.kron(np.eye(len(theta)), penalty)
        step = np.linalg.lstsq(curve, slope.ravel(), rcond=1e-13)[0].reshape(theta.shape)
        if (step * slope).sum() < 1e-18 * weights.sum():
            break
        while objective(theta + step) < objective(theta) * (1 + 1e-12):
            step /= 2
        theta += step
    return softmax(design @ theta.T @ lift.T, 1), objective(theta)


def assert_close(actual, expected, atol=1e-4, rtol=0.0):
    np.testing.assert_allclose(actual, expected, atol=atol, rtol=rtol, equal_nan=False)


@contextlib.contextmanager
def count_compilations():
    """Yield a list that gains an entry for each program that is prepared for the back end."""
    events = []

    def listen(event, _seconds, **_details):
        if event.endswith("jaxpr_to_mlir_module_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield events
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def with_holes(x, share=0.15, seed=0):
    return np.where(np.random.default_rng(seed).random(np.shape(x)) < share, np.nan, x)


def clusters(rows=120, columns=4, count=3, gap=5.0, seed=0):
    """Correlated clusters that a mixture can find, with their labels."""
    x, y = overlapping(rows, columns, count, seed)
    return x + gap * np.eye(count, columns)[y], y


def gaussians_of(model):
    """Return a mixture's proportions, means, and a matrix for each component, in float64."""
    means, values = np.asarray(model.means, float), np.asarray(model.covariances, float)
    count, columns = means.shape
    if model.schema.groups:
        values = values.reshape(count, -1, 1) * np.eye(columns)
    matrices = np.broadcast_to(values, (count, columns, columns))
    return np.asarray(model.component_proportions, float), means, matrices


def marginal_joint(x, proportions, means, covariances):
    """Return log p(present cells, z), one row at a time."""
    logs = np.tile(np.log(proportions), (len(x), 1))
    for index, row in enumerate(x):
        if (seen := ~np.isnan(row)).any():
            blocks = covariances[:, seen][:, :, seen]
            logs[index] = gaussian_joint(row[None, seen], proportions, means[:, seen], blocks)[0]
    return logs


def completed(row, mean, covariance):
    """Return a Gaussian's mean and covariance, given a row's present cells."""
    seen = ~np.isnan(row)
    gain = np.linalg.solve(covariance[seen][:, seen], covariance[seen]).T
    return mean + gain @ (row - mean)[seen], covariance - gain @ covariance[seen]


def gaussian_em_step(x, weights, parameters, covariance, allowed=True):
    """Return the next proportions, means and matrices. Independent columns skip missing cells."""
    _, means, covariances = parameters
    logs = np.where(allowed, marginal_joint(x, *parameters), -np.inf)
    shares = softmax(logs, 1) * weights[:, None]
    totals, columns = shares.sum(0), x.shape[1]
    if covariance in ("diag", "spherical"):
        seen = shares.T @ ~np.isnan(x)
        means = shares.T @ np.nan_to_num(x) / seen
        squares = np.nansum(shares[:, :, None] * (x[:, None] - means) ** 2, 0)
        if covariance == "spherical":
            squares, seen = squares.sum(1, keepdims=True), seen.sum(1, keepdims=True)
        return totals / totals.sum(), means, (squares / seen)[:, :, None] * np.eye(columns)
    pairs = [[completed(row, *each) for each in zip(means, covariances, strict=True)] for row in x]
    filled, hidden = (np.array([[pair[i] for pair in row] for row in pairs]) for i in (0, 1))
    means = np.einsum("nk,nkd->kd", shares, filled) / totals[:, None]
    outer = (filled - means)[..., None] * (filled - means)[..., None, :] + hidden
    scatters = np.einsum("nk,nkij->kij", shares, outer)
    tied = np.broadcast_to(scatters.sum(0) / totals.sum(), scatters.shape)
    return totals / totals.sum(), means, tied if covariance == "tied" else (scatters.T / totals).T


def kernel_logs(points, query, bandwidths, kernel="gaussian"):
    """Return the log of each point's kernel at each query, without the cells that are missing."""
    z = (np.asarray(query, float)[:, None] - points) / bandwidths
    with np.errstate(divide="ignore"):
        logs = norm.logpdf(z) if kernel == "gaussian" else np.log(0.75 * np.maximum(1 - z**2, 0))
    return np.nansum(logs - np.log(bandwidths), 2)


def kde_log_density(points, query, bandwidths, kernel="gaussian"):
    return logsumexp(kernel_logs(points, query, bandwidths, kernel), 1) - np.log(len(points))


def scott(points):
    return points.std(0, ddof=1) * len(points) ** (-1 / (points.shape[1] + 4))
