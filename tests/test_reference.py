"""Published and independently computed results on real data, where that data is at hand."""

import functools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from scipy.stats import multivariate_normal

import jaxprob as jp
from tests.oracles import assert_close

DATA = Path(__file__).parents[2] / "shared" / "data"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="no reference data beside the checkout")


@functools.cache
def references():
    return {entry["id"]: entry for entry in json.loads((DATA / "reference.json").read_text())}


@pytest.fixture
def check(precision):
    def compare(name, value):
        entry = references()[name]
        # float32 holds seven digits, and a fit loses one or two.
        relative = 1e-5 if precision == "float32" and entry["kind"] == "computed" else 0
        assert_close(value, entry["value"], entry["tolerance"], relative)

    return compare


@functools.cache
def load(name, label):
    frame = pd.read_csv(DATA / name)
    return frame.drop(columns=label), frame[label]


def split(name, label="y", suffix=""):
    return [load(f"{name}_{part}.csv{suffix}", label) for part in ("train", "test")]


def fitted(recipe, data, prior=None):
    model, info = jp.fit(recipe, *data, prior=prior or jp.Flat())
    assert info.converged
    return model


def errors(model, *sets):
    return np.array([(model.predict(x) != y).sum() for x, y in sets])


def log_loss(model, data):
    return -jp.log_likelihood(model, *data, conditional=True) / len(data[1])


def confusion(model, x, y):
    return pd.crosstab(np.asarray(y), model.predict(x))


@pytest.mark.parametrize(
    ("name", "recipe", "divisor"), [("lda", jp.lda, "n_minus_k"), ("qda", jp.qda, "n_minus_1")]
)
@pytest.mark.parametrize("unbiased", [False, True])
def test_vowel_discriminants(check, name, recipe, divisor, unbiased):
    train, test = split("vowel")
    model = fitted(recipe(unbiased=unbiased), train)
    check(f"vowel_{name}_counts", errors(model, train, test))
    check(f"vowel_{name}_rates", errors(model, train, test) / [528, 462])
    check(f"vowel_{name}_logloss_{divisor if unbiased else 'n'}", log_loss(model, test))


def test_vowel_softmax(check):
    train, test = split("vowel")
    model = fitted(jp.logistic(), train)
    check("vowel_softmax_counts", errors(model, train, test))
    check("vowel_softmax_rates", errors(model, train, test) / [528, 462])
    check("vowel_softmax_loglik", jp.log_likelihood(model, *train))


def test_vowel_regularised_discriminant(check):
    train, test = split("vowel")
    priors = [(jp.Shrinkage(1 - alpha / 100, "pooled"), jp.Flat()) for alpha in range(101)]
    curve = np.ravel([errors(fitted(jp.qda(unbiased=True), train, p), test) for p in priors])
    check("vowel_rda_curve", curve[::10])
    check("vowel_rda_near_optimum", curve[[88, 90, 92]])
    check("vowel_rda_min_errors", curve.min())
    check("vowel_rda_best_alpha", curve.argmin() / 100)


def test_vowel_reduced_rank(check):
    train, test = split("vowel")
    model = fitted(jp.lda(), train)
    curve = np.ravel([errors(model.reduce_rank(rank), test) for rank in range(1, 11)])
    check("vowel_rrlda_test_errors", curve)
    check("vowel_rrlda_best_rank", curve.argmin() + 1)


@pytest.mark.parametrize(
    ("name", "recipe"), [("lda", jp.lda), ("qda", jp.qda), ("gnb", jp.naive_bayes)]
)
def test_waveform(check, name, recipe):
    train, test = split("waveform")
    model = fitted(recipe(), train)
    check(f"waveform_{name}_counts", errors(model, train, test))
    check(f"waveform_{name}_logloss", log_loss(model, test))


def test_zip_lda(check):
    train, test = split("zip", "digit", ".gz")
    model = fitted(jp.lda(), train)
    check("zip_lda_counts", errors(model, train, test))
    check("zip_lda_logloss", log_loss(model, test))


@pytest.mark.parametrize("penalty", [1, 10])
def test_zip_softmax(check, penalty):
    train, test = split("zip", "digit", ".gz")
    model = fitted(jp.logistic(), train, jp.L2(penalty))
    check(f"zip_softmax_l2_{penalty}_counts", errors(model, train, test))
    check(f"zip_softmax_l2_{penalty}_objective", -jp.log_posterior(model, *train))
    check(f"zip_softmax_l2_{penalty}_logloss", log_loss(model, test))


@pytest.mark.parametrize(
    ("name", "recipe"), [("lda", jp.lda), ("qda", jp.qda), ("nb", jp.naive_bayes)]
)
def test_iris(check, name, recipe):
    data = load("iris.csv", "Species")
    model = fitted(recipe(), data)
    check(f"iris_{name}_confusion", confusion(model, *data))
    if name == "lda":
        check("iris_lda_trace", model.explained_variance)


def test_spam(check):
    x, y = load("spam.csv", "spam")
    train, test = [
        (x[x.is_test == part].drop(columns="is_test"), y[x.is_test == part]) for part in (0, 1)
    ]
    model = fitted(jp.logistic(), train)
    check("spam_logit_count", errors(model, test)[0])
    check("spam_logit_rate", errors(model, test)[0] / 1536)
    check("spam_logit_loglik", jp.log_likelihood(model, *train))


@pytest.mark.parametrize(
    ("table", "columns"),
    [("t42", "sbp tobacco ldl famhist obesity alcohol age"), ("t43", "tobacco ldl famhist age")],
)
def test_heart_disease(check, table, columns):
    x, y = load("saheart.csv", "chd")
    x = x[columns.split()]
    model = fitted(jp.logistic(), (x, y))
    for name in ("coef", "coef_precise"):
        check(f"saheart_logit_{table}_{name}", np.r_[model.intercept, model.coefficients])
    check(f"saheart_logit_{table}_loglik", jp.log_likelihood(model, x, y))
    for name in ("se", "se_precise"):
        check(f"saheart_logit_{table}_{name}", jp.summary(model, x, y).standard_errors)


def lattice_error(model):
    axes = np.linspace(-2.6, 4.2, 69), np.linspace(-2, 2.9, 99)
    lattice = np.stack(np.meshgrid(*axes), -1).reshape(-1, 2)
    centres = pd.read_csv(DATA / "esl_mixture_means.csv")
    density = np.zeros((2, len(lattice)))
    for centre in centres.itertuples():
        density[centre.y] += multivariate_normal([centre.x1, centre.x2], 0.2).pdf(lattice)
    return np.where(model.predict(lattice) == 1, density[0], density[1]).sum() / density.sum()


def test_mixture_logistic(check):
    data = load("esl_mixture.csv", "y")
    model = fitted(jp.logistic(), data)
    check("mixture_logit_errors", [errors(model, data)[0] / 200, lattice_error(model)])


def test_mixture_network(check):
    recipe, prior = jp.mlp(10, "sigmoid", standardise=False), jp.L2(0.04, intercept=True)
    model = fitted(recipe, load("esl_mixture.csv", "y"), prior)
    check("mixture_mlp_error_band", lattice_error(model))


@pytest.mark.parametrize("link", ["logit", "probit", "softmax"])
def test_housing(check, link):
    frame, y = load("housing.csv", "Sat")
    columns = ["Infl_Medium", "Infl_High", "Type_Apartment", "Type_Atrium", "Type_Terrace"]
    x, weights = pd.get_dummies(frame)[[*columns, "Cont_High"]], frame.Freq
    order = ["Low", "Medium", "High"]
    recipe = jp.logistic() if link == "softmax" else jp.ordinal(link, classes=order)
    model, info = jp.fit(recipe, x, y, weights=weights, prior=jp.Flat())
    check(f"housing_{link}_deviance", -2 * info.objective)
    if link != "softmax":
        table = jp.summary(model, x, y, weights=weights)
        check(f"housing_{link}_coef", table.estimates)
        check(f"housing_{link}_se", table.standard_errors)


def test_wine(check):
    frame, y = load("wine_bitterness.csv", "rating")
    x = frame[["temp", "contact"]]
    model = fitted(jp.ordinal(), (x, y))
    check("wine_clm_coef", np.r_[model.coefficients, model.cutpoints])
    check("wine_clm_se", jp.summary(model, x, y).standard_errors)
    for name in ("loglik", "loglik_precise"):
        check(f"wine_clm_{name}", jp.log_likelihood(model, x, y))


@pytest.mark.parametrize(("name", "prior"), [("nb", jp.Flat()), ("nb_add1", jp.Dirichlet(2))])
def test_votes(check, name, prior):
    data = load("house_votes_84.csv", "Class")
    model = fitted(jp.naive_bayes(), data, prior)
    check(f"votes_{name}_confusion", confusion(model, *data))
    check(f"votes_{name}_logloss", log_loss(model, data))


@pytest.mark.parametrize("name", ["skip", "level"])
def test_mushroom(check, name):
    x, y = load("mushroom.csv", "class")
    data = x.fillna("missing") if name == "level" else x, y
    model = fitted(jp.naive_bayes(), data, jp.Pseudocount(1))
    check(f"mushroom_nb_{name}_errors", errors(model, data)[0])
    check(f"mushroom_nb_{name}_logloss", log_loss(model, data))


@pytest.mark.parametrize("name", ["multinomial", "bernoulli"])
def test_sms(check, name):
    rows, columns, counts = pd.read_csv(DATA / "sms_counts.csv.gz").to_numpy().T
    x = csr_array((counts if name == "multinomial" else counts > 0, (rows, columns)), (5574, 7363))
    y = pd.read_csv(DATA / "sms_labels.csv").iloc[:, -1]
    model = fitted(jp.naive_bayes(name), (x[:4000], y[:4000]), jp.Pseudocount(1))
    check(f"sms_{name}_confusion", confusion(model, x[4000:], y[4000:]))
    check(f"sms_{name}_logloss", log_loss(model, (x[4000:], y[4000:])))


def mixture_of_age(means, variances, proportions):
    x, y = load("saheart.csv", "chd")
    start = jp.Mixture.from_gaussians(
        np.c_[means], np.c_[variances], proportions, covariance="diag"
    )
    return fitted(start, (x[["age"]], None)), x[["age"]], y


def test_heart_mixture(check):
    model, x, y = mixture_of_age([30, 55], [100, 100], [0.5, 0.5])
    check("saheart_gmm_means", model.means[:, 0])
    check("saheart_gmm_variances", model.covariances[:, 0])
    check("saheart_gmm_weights", model.proportions)
    check("saheart_gmm_table", confusion(model, x, y))
    check("saheart_gmm_loglik", jp.log_likelihood(model, x))
    model, x, y = mixture_of_age([17, 45], [2, 150], [0.1, 0.9])
    check("saheart_gmm_higher_optimum", [jp.log_likelihood(model, x), *model.means[:, 0]])


@pytest.mark.parametrize(("k", "covariance"), [(2, "full"), (3, "tied")])
def test_faithful(check, k, covariance):
    x, name = pd.read_csv(DATA / "faithful.csv"), f"faithful_{k}{covariance}"
    model, info = jp.fit(jp.gmm(k, covariance), x, prior=jp.Flat(), method=jp.EM(restarts=4))
    order = np.argsort(model.means[:, 0])
    assert info.converged
    check(f"{name}_loglik", info.objective)
    check(f"{name}_weights", model.proportions[order])
    check(f"{name}_means", model.means[order])
    if f"{name}_bic" in references():
        check(f"{name}_bic", jp.bic(model, x))
    if k == 3:
        check(f"{name}_loglik_mclust", info.objective)


@pytest.mark.parametrize(("name", "bandwidth"), [("scott", "scott"), ("h10", 10)])
def test_heart_kernels(check, name, bandwidth):
    x, y = load("saheart.csv", "chd")
    data = x[["sbp"]], y
    model = fitted(jp.kde_classifier(bandwidth), data)
    if name == "scott":
        check("saheart_kde_scott_bandwidths", model.bandwidths[:, 0])
    check(f"saheart_kde_{name}_posterior", model.predict_proba(np.c_[110:211:20])[:, 1])
    check(f"saheart_kde_{name}_confusion", confusion(model, *data))
    check(f"saheart_kde_{name}_logloss", log_loss(model, data))


@pytest.mark.parametrize("name", ["saheart_kdenb", "saheart_kdenb_famhist"])
def test_heart_naive_kernels(check, name):
    x, y = load("saheart.csv", "chd")
    columns = dict.fromkeys(x.columns.drop("famhist"), "kde")
    if name.endswith("famhist"):
        columns["famhist"] = "categorical"
    data = x.assign(famhist=x.famhist == "Present")[list(columns)], y
    model, _ = jp.fit(jp.naive_bayes(columns), *data)
    check(f"{name}_confusion", confusion(model, *data))
    check(f"{name}_logloss", log_loss(model, data))


@pytest.mark.parametrize(("name", "unbiased"), [("n", False), ("n_minus_1", True)])
def test_penguins(check, name, unbiased):
    x, y = load("penguins.csv", "species")
    data = x.drop(columns="year"), y
    recipe = jp.naive_bayes(unbiased=unbiased)
    model = fitted(recipe, data, (jp.Flat(), jp.Pseudocount(1)))
    check(f"penguins_nb_{name}_confusion", confusion(model, *data))
    check(f"penguins_nb_{name}_logloss", log_loss(model, data))
    check("penguins_nb_island_only_rows", model.predict_proba(data[0].iloc[[3, 271]]))


def test_bayes_error_of_the_mixture(check):
    """Each class is an equal mixture of spheres about its centres, which is what a KDE is."""
    model = fitted(jp.kde_classifier(0.2**0.5), load("esl_mixture_means.csv", "y"))
    axes = np.meshgrid(np.linspace(-2.6, 4.2, 69), np.linspace(-2, 2.9, 99))
    lattice = np.stack(axes, -1).reshape(-1, 2)
    mass = np.exp(model.log_prob(lattice))
    check("mixture_bayes_error", mass @ model.predict_proba(lattice).min(1) / mass.sum())
