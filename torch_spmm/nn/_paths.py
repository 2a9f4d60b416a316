"""Layers that can take one of several paths, among which `calibrate` chooses."""

import torch
from torch import Tensor


class HasPaths(torch.nn.Module):
    paths: tuple[str, ...]  # the first is the default
    weight: Tensor
    bias: Tensor | None
    _path: str | None = None

    @property
    def path(self) -> str:
        """One of ``paths``. :func:`torch_spmm.calibrate` sets it, and so can you."""
        return self._path or self.paths[0]

    @path.setter
    def path(self, name: str) -> None:
        if name not in self.paths:
            raise ValueError(
                f"{type(self).__name__}: expected path in {self.paths}, but got {name!r}"
            )
        self._path = name
