"""Time a fresh process that imports, fits 200 × 10 and predicts."""

import subprocess
import sys
import time

_DATA = "import numpy as np; x = np.random.randn(200, 10); y = x[:, 0] > x[:, 1] * x[:, 2]"
_OURS = "import jaxprob as jp; jp.fit(jp.{}(), x, y)[0].predict(x)"
_THEIRS = "from sklearn.{0} import {1}; {1}().fit(x, y).predict(x)"
PAIRS = {
    "naive_bayes": ("naive_bayes", "GaussianNB"),
    "lda": ("discriminant_analysis", "LinearDiscriminantAnalysis"),
    "logistic": ("linear_model", "LogisticRegression"),
}


def seconds(code):
    times = []
    for _ in range(3):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-c", f"{_DATA}; {code}"], check=True)
        times.append(time.perf_counter() - start)
    return min(times)


if __name__ == "__main__":
    for name, peer in PAIRS.items():
        ours, theirs = seconds(_OURS.format(name)), seconds(_THEIRS.format(*peer))
        print(
            f"{name:<12}{ours:5.1f} s, which is {ours / theirs:.1f}× scikit-learn's {theirs:.1f} s"
        )
