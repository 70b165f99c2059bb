"""Draw the README's picture: python docs/make_overview.py"""

from pathlib import Path

import matplotlib.pyplot as plt
from sklearn.datasets import load_iris

import jaxprob as jp

iris = load_iris(as_frame=True)  # Fisher, 1936
x, y = iris.data[["sepal length (cm)", "petal length (cm)"]], iris.target_names[iris.target]
figure, axes = plt.subplots(1, 3, figsize=(11, 3.3), layout="constrained")
for ax, title in zip(
    axes, ["a kernel classifier", "a mixture, without labels", "a posterior"], strict=True
):
    ax.set_title(title)
jp.plot.decision_regions(jp.fit(jp.kde_classifier(), x, y)[0], x, y, ax=axes[0])
jp.plot.responsibilities(jp.fit(jp.gmm(3), x)[0], x, ax=axes[1])
jp.plot.simplex(jp.Dirichlet([1, 1, 1]).update([0, 0, 1, 2, 0, 1]), iris.target_names, ax=axes[2])
figure.savefig(Path(__file__).with_name("overview.png"), dpi=90)
