"""Write reference.md from the docstrings: python docs/make_reference.py"""

import inspect
import re
from pathlib import Path

import jaxprob as jp
from jaxprob.classifier import Classifier

PAGE = Path(__file__).with_name("reference.md")
_QUERIES = {
    Classifier: "classes predict predict_proba predict_log_proba predictive",
    jp.Mixture: "from_gaussians log_prob sample component responsibilities clusters marginal "
    "conditional contributions project reduce_rank covariances probs levels bandwidths table",
    jp.Conditional: "coefficients intercept cutpoints noise_scale margins transform table",
    jp.Online: "update model result",
    jp.Link: "logits width",
    jp.Components: "sufficient from_means natural draw",
}


def entry(name, thing, level="###"):
    arguments = ""
    if callable(thing) and not (isinstance(thing, type) and _is_made_for_you(thing)):
        signature = inspect.signature(thing)
        shown = [
            each.replace(annotation=each.empty, default=_plain(each.default))
            for each in signature.parameters.values()
            if each.name != "self" and not each.name.startswith("_")
        ]
        arguments = signature.replace(parameters=shown, return_annotation=signature.empty)
    text = re.sub(r"(?ms)^(>>>.*?)(\n\n|\Z)", r"```pycon\n\1\n```\2", inspect.getdoc(thing) or "")
    yield f"{level} `{name}{arguments}`\n\n{text}".strip()
    for member in _QUERIES.get(thing, "").split() if isinstance(thing, type) else ():
        yield from entry(f"{thing.__name__}.{member}", getattr(thing, member), "####")


def _is_made_for_you(kind):
    made = jp.Recipe, jp.Info, jp.Statistics, jp.Status, jp.FitWarning
    return kind in made or (kind in _QUERIES and kind is not jp.Online)


def _plain(default):
    return (
        _Named(default.__name__)
        if isinstance(default, type) and default is not inspect.Parameter.empty
        else default
    )


class _Named(str):
    __repr__ = str.__str__


def page():
    parts = [
        "# Reference",
        "This page is generated from the docstrings. Their `x` and `y` are the iris data.",
    ]
    for module in (jp, jp.features, jp.plot, jp.sklearn):
        parts.append(f"## {module.__name__}")
        for name in sorted(module.__all__, key=str.lower):
            if not inspect.ismodule(thing := getattr(module, name)):
                parts += entry(name, thing)
        if module is jp:
            parts += entry("Classifier, the base of Mixture and Conditional", Classifier)
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
