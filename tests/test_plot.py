"""Each figure shows the numbers that it should, under the user's names."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import calibration_curve

import jaxprob as jp
from tests.oracles import assert_close, overlapping

pytestmark = pytest.mark.usefixtures("quick_compilation")
X, Y = overlapping()
NAMES = [r"cost $\bad{$", "_b"]
FRAME = pd.DataFrame(X[:, :2], columns=NAMES)
LABELS = np.array(["$5 to $9", "_low", "<b>"])[Y]


@pytest.fixture
def ax():
    figure, own = plt.subplots()
    yield own
    figure.savefig(io.BytesIO(), format="png")  # which fails if a name is read as mathematics
    plt.close(figure)


def fitted(recipe, x=FRAME, y=LABELS):
    return jp.fit(recipe, x, y)[0]


@pytest.mark.parametrize(
    "recipe", [jp.qda(), jp.svm(), jp.kde_classifier(), jp.naive_bayes()], ids=repr
)
def test_regions_have_the_colour_of_the_predicted_class(ax, recipe):
    frame = (
        FRAME.assign(kind=np.where(X[:, 2] > -1, "usual", "rare"))
        if "da" not in repr(recipe) and "kde" not in repr(recipe)
        else FRAME
    )
    model = fitted(recipe, frame)
    assert jp.plot.decision_regions(model, frame, LABELS, ax=ax) is ax
    mesh = ax.collections[0]
    corners = mesh.get_coordinates()
    centres = ((corners[1:, 1:] + corners[:-1, :-1]) / 2).reshape(-1, 2)[::97]
    predicted = model.predict(pd.DataFrame(centres, columns=NAMES).assign(kind="usual"))
    pairs = {
        (label, *shade)
        for label, shade in zip(
            predicted, mesh.get_array().reshape(-1, 3)[::97].tolist(), strict=True
        )
    }
    assert len(pairs) == len(set(predicted)) > 1
    assert len(ax.get_legend().get_texts()) == 3


def test_contours_lie_at_their_probability(ax):
    model = fitted(jp.logistic())
    jp.plot.probability_contours(model, FRAME, LABELS, label="_low", ax=ax)
    half = ax.collections[-1].get_paths()[1].vertices
    assert_close(model.predict_proba(half)[:, model.classes.index("_low")], 0.5, 0.01)


def test_densities_add_up_to_the_marginal(ax):
    model = fitted(jp.qda())
    jp.plot.densities(model, FRAME, column="_b", ax=ax)
    values, total = ax.lines[0].get_xdata(), sum(line.get_ydata() for line in ax.lines)
    assert_close(total, np.exp(model.marginal("_b").log_prob(values[:, None])))


@pytest.mark.parametrize("draw", ["ellipses", "responsibilities"])
@pytest.mark.parametrize("recipe", [jp.lda(), jp.qda(), jp.naive_bayes()], ids=repr)
def test_an_ellipse_is_a_contour_of_its_gaussian(ax, recipe, draw):
    model = fitted(recipe)
    getattr(jp.plot, draw)(model, FRAME, ax=ax)
    first = model.component(model.classes[0])
    assert_close(
        first.log_prob(ax.lines[1].get_xydata()),
        first.log_prob(np.asarray(first.means))[0] - 2,
        1e-3,
    )


def test_the_simplex_peaks_at_the_mode(ax):
    jp.plot.simplex(jp.Dirichlet([5, 3, 3]), NAMES + ["c"], ax=ax)  # noqa: RUF005
    mesh = ax.collections[0]
    peak = mesh.get_array().argmax()
    assert_close(mesh._triangulation.y[peak], 0.25 * 3**0.5 / 2, 0.01)


def test_convergence_and_ascent(ax):
    model, info = jp.fit(jp.logistic(), FRAME, Y > 0)
    jp.plot.convergence({"$newton": info}, ax=ax)
    assert_close(ax.lines[0].get_ydata()[0], info.objective - info.history[0])
    other = jp.plot.ascent([jp.initialize(jp.logistic(), FRAME, Y > 0), model], FRAME, Y > 0)
    assert_close(other.lines[0].get_xydata(), [[0, 0], model.coefficients])
    plt.close(other.figure)


def test_contributions_and_coefficients(ax):
    model = fitted(jp.naive_bayes())
    jp.plot.contributions(model, FRAME, column="_b", ax=ax)
    assert_close(ax.collections[0].get_offsets()[:, 1], model.contributions(FRAME)[:, 2, 1])
    jp.plot.contributions(model, FRAME, ax=ax)
    table = jp.summary(fitted(jp.logistic(), y=Y > 0), FRAME, Y > 0)
    jp.plot.coefficients(table, ax=ax)
    assert_close(np.array(ax.collections[-2].get_segments())[:, :, 0], table.intervals[1:])


def test_calibration_matches_scikit_learn(ax):
    model = fitted(jp.lda())
    jp.plot.calibration(model, FRAME, LABELS, bins=5, ax=ax)
    seen, claimed = calibration_curve(
        model.classes[-1] == LABELS,
        np.asarray(model.predict_proba(FRAME))[:, -1],
        n_bins=5,
        strategy="quantile",
    )
    assert_close(ax.lines[-1].get_xydata(), np.c_[claimed, seen])


def test_a_validation_curve_names_what_differs(ax):
    _, found = jp.select([jp.lda(), jp.qda()], FRAME, LABELS, by="bic")
    jp.plot.validation_curve(found, ax=ax)
    assert [each.get_text() for each in ax.get_xticklabels()] == ["lda()", "qda()"]
    assert_close(ax.lines[0].get_ydata(), found.scores)
