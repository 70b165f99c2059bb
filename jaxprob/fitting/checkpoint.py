"""The file in which a long fit keeps the state of its loops."""

import hashlib
import itertools
import os
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy

from jaxprob.data.files import need_folder, replace_file
from jaxprob.numerics.handles import new_handle

# So that writing takes at most a twentieth of the time.
_PATIENCE = 20


class Checkpoint:
    """The latest arrays of each named loop. `identity` is whatever tells this fit from another."""

    def __init__(
        self, path: str | os.PathLike, identity: Any, is_sound: Any = lambda: True
    ) -> None:
        self.path, self.fingerprint, self.is_sound = need_folder(path), _digest(identity), is_sound
        self.states = self._read() if self.path.exists() else {}
        self.number, self._due, self._written = new_handle(self), 0.0, True

    def keep(self, name: str, arrays: list[Any]) -> None:
        if self.is_sound():
            self.states[name], self._written = [np.array(each, order="C") for each in arrays], False
            if time.monotonic() >= self._due:
                self.write()

    def write(self) -> None:
        if self._written or jax.process_index():
            return
        began = time.monotonic()
        tensors = {
            f"{name} {index:06}": array
            for name, own in self.states.items()
            for index, array in enumerate(own)
        }
        metadata = {"checkpoint": self.fingerprint, "sha256": _digest(tensors)}
        replace_file(self.path, safetensors.numpy.save(tensors, metadata))
        self._due, self._written = began + _PATIENCE * (time.monotonic() - began), True

    def _read(self) -> dict[str, list[np.ndarray]]:
        try:
            with safetensors.safe_open(self.path, "numpy") as file:
                metadata, names = file.metadata() or {}, sorted(file.keys())
                tensors = {name: file.get_tensor(name) for name in names}
        except safetensors.SafetensorError as error:
            raise self.mismatch() from error
        if metadata != {"checkpoint": self.fingerprint, "sha256": _digest(tensors)}:
            raise self.mismatch()
        loops = itertools.groupby(names, lambda name: name.split()[0])
        return {loop: [tensors[name] for name in own] for loop, own in loops}

    def mismatch(self) -> ValueError:
        return ValueError(
            f"{self.path} is not a checkpoint of this fit: it is damaged, or has other data, "
            "settings or contents. Delete it, or give another path."
        )


def _digest(tree: Any) -> str:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(as_plain_arrays(tree)):
        array = np.asarray(leaf)
        digest.update(repr(array.tolist()).encode() if array.dtype == object else array.tobytes())
    return digest.hexdigest()


def as_plain_arrays(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if is_key(leaf) else leaf, tree)


def is_key(leaf: Any) -> bool:
    return isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)
