"""Which method fits a model, unless the user says."""

from typing import Any

from jaxprob.conditional.linear import Linear
from jaxprob.data.boundary import Data
from jaxprob.fitting.closed_form import ClosedForm
from jaxprob.fitting.costs import Size
from jaxprob.fitting.em import EM
from jaxprob.fitting.full_batch import FullBatch
from jaxprob.fitting.method import Method
from jaxprob.fitting.minibatch import Minibatch
from jaxprob.fitting.newton import Newton
from jaxprob.fitting.recipe import Start, members_of
from jaxprob.numerics.tracing import under_transformation

CLOSED_FORM, DEFAULT_EM, _NEWTON, _LBFGS = ClosedForm(), EM(), Newton(), FullBatch()
_EARLY_STOPPING = Minibatch(validation=0.1)
_PATIENT_STOPPING = Minibatch(batch_size=32, validation=0.2, patience=30)
_FEW_ROWS, _TOO_FEW_TO_HOLD_OUT = 1000, 100


def read_method(method: Any) -> Method | None:
    if isinstance(method, type) and issubclass(method, Method):
        method = method()
    if not isinstance(method, Method | None):
        raise TypeError(
            "method must be jp.ClosedForm(), jp.EM(), jp.Newton(), jp.FullBatch(optimizer) or "
            f"jp.Minibatch(optimizer), not {type(method).__name__}."
        )
    return method


def choose_method(method: Method | None, start: Start, data: Data) -> Method:
    model, hidden = start.blueprint, is_hidden(start, data, look=data.is_small)
    if method is None:
        if CLOSED_FORM.fits(model) and not (data.sparse and model.schema.labels.real):
            return DEFAULT_EM if hidden else CLOSED_FORM
        if not isinstance(model.function, Linear):
            return _for_network(model, data.count)
        outputs, columns = model.function.weights.shape
        size = Size(data.count, columns + 1, min(outputs + 1, len(model.classes)), data.sparse)
        return (
            _NEWTON if size.favours_newton and model.link.smooth and model.link.convex else _LBFGS
        )
    if not method.fits(model) or (hidden and isinstance(method, ClosedForm)):
        raise ValueError(
            f"method {type(method).__name__} cannot fit this {type(model).__name__}. "
            "Leave method out to get one that does."
        )
    return method


def is_hidden(start: Start, data: Data, look: bool) -> bool:
    """Tell whether no closed form fits. What the data lack is seen only if they are looked at."""
    labels = data.schema.labels
    if members_of(start.source, labels) or (data.y is None and len(labels) > 1):
        return True
    if not data.allows_gaps or not (look or under_transformation()):
        return False
    unlabelled = data.y is not None and data.lacks_labels()
    return bool(unlabelled or (not data.schema.groups and data.most_missing()))


def _for_network(model: Any, rows: int) -> Method:
    """Stop early, unless the rows are few and a prior or a small size prevents overfitting."""
    if rows > _FEW_ROWS:
        return _EARLY_STOPPING
    can_overfit = model.prior == () and 4 * model.function.size > rows
    return _PATIENT_STOPPING if can_overfit and rows >= _TOO_FEW_TO_HOLD_OUT else _LBFGS
