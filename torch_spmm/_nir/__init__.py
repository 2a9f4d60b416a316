"""Builds a spiking network from a graph in the Neuromorphic Intermediate Representation."""

import math
import os
from typing import Any

from .._tensors import setting_up
from .network import NirNetwork

CALLER = "torch_spmm.from_nir"


def from_nir(graph: Any, *, dt: float) -> NirNetwork:  # noqa: ANN401
    """A network for a ``nir.NIRGraph``, or for the file of one, in steps of ``dt``.

    ``dt`` has the unit of the graph's time constants. ``network(x)`` takes ``[T, B, ...]`` and
    gives the output at every step, from rest; ``network.stream(x, state)`` takes it in chunks.
    """
    try:
        import nir
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"{CALLER} needs the package nir: pip install nir") from error
    from .reading import network_of

    if isinstance(dt, bool) or not 0 < float(dt) < math.inf:
        raise ValueError(f"{CALLER}: expected dt to be a positive number, but got {dt!r}")
    if isinstance(graph, str | os.PathLike):
        path = os.fspath(graph)
        try:
            graph = nir.read(path)
        except (FileNotFoundError, PermissionError, IsADirectoryError):
            raise
        except Exception as error:  # nir and HDF5 raise many kinds, and some name nothing
            raise ValueError(f"{CALLER}: nir cannot read {path}: {error!r}") from error
    if not isinstance(graph, nir.NIRGraph):
        raise TypeError(f"{CALLER}: expected a NIR graph or a path, but got {type(graph).__name__}")
    with setting_up():
        return network_of(graph, float(dt)).eval().requires_grad_(False)
