"""Coronary heart disease in the Western Cape: python heart_disease.py SAheart.csv [figure.png]

The data are from Rossouw and others (1983), as published with The Elements of Statistical Learning.
"""

import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import jaxprob as jp

if len(sys.argv) < 2:
    sys.exit(__doc__)
men = pd.read_csv(sys.argv[1])
y = np.where(men.chd == 1, "disease", "none")
figure, axes = plt.subplots(2, 2, figsize=(10, 7), layout="constrained")

kernels, _ = jp.fit(jp.kde_classifier(classes=["none", "disease"]), men[["sbp"]], y)
jp.plot.densities(kernels, men, ax=axes[0, 0]).set_title("kernel estimates, with labels")

risks = men[["sbp", "tobacco", "ldl", "famhist", "obesity", "alcohol", "age"]]
model, _ = jp.fit(jp.logistic(), risks, men.chd, prior=jp.Flat())
print(table := jp.summary(model, risks, men.chd))
jp.plot.coefficients(table, ax=axes[0, 1]).set_title("logistic regression")

for column, ax in zip(["age", "sbp"], axes[1], strict=True):
    mixture, _ = jp.fit(jp.gmm(2), men[[column]])
    jp.plot.densities(mixture, men, ax=ax).set_title("two Gaussians, without labels")
    upper = np.asarray(mixture.clusters(men) == mixture.means.argmax())
    print(f"\nThe components of {column} match {np.mean(upper == men.chd):.0%} of the labels:")
    print(pd.crosstab(y, upper, rownames=["label"], colnames=["upper"]))

if len(sys.argv) > 2:
    figure.savefig(sys.argv[2])
else:
    plt.show()
