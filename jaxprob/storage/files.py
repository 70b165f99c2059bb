"""One safetensors file for a model: its arrays, and a JSON description in the metadata."""

import hashlib
import json
import os
from typing import Any

import equinox as eqx
import numpy as np
import safetensors
import safetensors.numpy

from jaxprob.data.files import replace_file
from jaxprob.fitting.recipe import Recipe
from jaxprob.storage.description import NeedsTemplateError, Reader, Writer

FORMAT_VERSION = 1


def save(path: str | os.PathLike, model: Any) -> None:
    """Write a model or a distribution. The file is replaced whole, or not at all.

    >>> import tempfile
    >>> path = tempfile.mkdtemp() + "/iris.safetensors"
    >>> jp.save(path, jp.fit(jp.lda(), x, y)[0])
    >>> jp.load(path).predict(x[:2]).tolist()
    [0, 0]
    """
    if not isinstance(path, str | os.PathLike) or not isinstance(model, eqx.Module):
        raise TypeError(
            f"Call save(path, model), not save({type(path).__name__}, {type(model).__name__}). "
            "jp.fit returns (model, info)."
        )
    writer = Writer()
    description = json.dumps({"version": FORMAT_VERSION, "model": writer.describe(model)})
    metadata = {"jaxprob": description, "sha256": _digest(description, writer.arrays)}
    tensors = {str(index): array for index, array in enumerate(writer.arrays)}
    replace_file(path, safetensors.numpy.save(tensors, metadata))


def load(path: str | os.PathLike, *, like: Any = None) -> Any:
    """Read a saved model, in the working precision.

    A file holds no code. `like` supplies any module, link or activation of your own: it is that
    part, a tuple of such, or a model that has them.
    """
    templates = Writer()
    templates.describe(like.values if isinstance(like, Recipe) else like)
    description, arrays = _read(path)
    try:
        model = Reader(arrays, templates.own).build(description)
    except NeedsTemplateError:
        raise
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise _damaged(path, f"its description makes no sense: {error!r:.200}") from error
    if not isinstance(model, eqx.Module):
        raise _damaged(path, "it describes no model")
    return model


def _read(path: str | os.PathLike) -> tuple[Any, list[np.ndarray]]:
    with open(path, "rb"):  # for Python's own errors, if it is absent or a folder
        pass
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if "jaxprob" not in metadata:
                raise ValueError("it has no description")
            description = json.loads(metadata["jaxprob"])
            newer = description["version"] > FORMAT_VERSION
            arrays = [] if newer else [file.get_tensor(str(i)) for i in range(len(file.keys()))]
            model = None if newer else description["model"]
    except (safetensors.SafetensorError, ValueError, TypeError, KeyError, RecursionError) as error:
        raise _damaged(path, f"{error!s:.200}") from error
    if newer:
        raise ValueError(
            f"{path} has format version {description['version']}, from a newer jaxprob. This one "
            f"reads up to version {FORMAT_VERSION}: upgrade it."
        )
    if metadata.get("sha256") != _digest(metadata["jaxprob"], arrays):
        raise _damaged(path, "its checksum differs")
    return model, arrays


def _damaged(path: str | os.PathLike, cause: str) -> ValueError:
    return ValueError(f"{path} is not a jaxprob model, or is truncated or damaged ({cause}).")


def _digest(description: str, arrays: list[np.ndarray]) -> str:
    digest = hashlib.sha256(description.encode())
    for array in arrays:
        digest.update(f"{array.dtype.name}{list(array.shape)}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
