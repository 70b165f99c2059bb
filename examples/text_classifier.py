"""Classify short messages from their word counts, which stay sparse throughout."""

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer

import jaxprob as jp

TOPICS = {
    "billing": "invoice refund charge card receipt price",
    "delivery": "parcel courier late address tracking box",
    "login": "password reset locked account code email",
}
rng = np.random.default_rng(0)
filler = [f"word{index}" for index in range(5000)]
topics = rng.choice(list(TOPICS), 6000)
messages = [
    " ".join([*rng.choice(TOPICS[topic].split(), rng.poisson(3)), *rng.choice(filler, 15)])
    for topic in topics
]

words = CountVectorizer()
train, test = words.fit_transform(messages[:5000]), words.transform(messages[5000:])
for recipe, prior in [(jp.naive_bayes(), None), (jp.logistic(), jp.L2(1.0))]:
    model, _ = jp.fit(recipe, train, topics[:5000], prior=prior)
    print(f"{recipe}: {np.mean(model.predict(test) == topics[5000:]):.1%} right")

for topic, own in zip(model.classes, np.asarray(model.coefficients), strict=True):
    print(topic, "<-", *words.get_feature_names_out()[np.argsort(-own)[:3]])
print(model.predict(words.transform(["my parcel is late"])))
