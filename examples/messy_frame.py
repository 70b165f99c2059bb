"""From a CSV with text and gaps to predictions, filled cells, effects and a saved model."""

import io
import tempfile

import numpy as np
import pandas as pd

import jaxprob as jp

rng = np.random.default_rng(0)
renewed = rng.random(800) < 0.6
members = pd.DataFrame(
    {
        "age": rng.normal(40 + 6 * renewed, 10).round(),
        "plan": np.where(
            rng.random(800) < 0.3 + 0.3 * renewed, "annual", rng.choice(["monthly", "trial"], 800)
        ),
        "newsletter": rng.random(800) < 0.2 + 0.3 * renewed,
    }
)
text = members.mask(rng.random(members.shape) < 0.1).to_csv(index=False)
frame = pd.read_csv(io.StringIO(text))

# Naive Bayes picks a family for each dtype, and leaves the gaps out.
bayes, _ = jp.fit(jp.naive_bayes(), frame, renewed)
print(bayes, end="\n\n")

# Logistic regression needs whole rows. These standard errors take the filled cells for real ones.
filled = jp.impute(bayes, frame)
model, _ = jp.fit(jp.logistic(), filled, renewed, prior=jp.Flat())
print(jp.summary(model, filled, renewed), end="\n\n")

with tempfile.TemporaryDirectory() as folder:
    jp.save(f"{folder}/renewals.safetensors", bayes)
    loaded = jp.load(f"{folder}/renewals.safetensors")
newcomer = pd.DataFrame({"plan": ["annual"], "newsletter": [None], "age": [52]})
print(f"P(renewal) = {loaded.predict_proba(newcomer)[0, 1]:.2f}")
