"""Fake kernels and vmap rules, a module for each family of operators.

A fake kernel gives the shape of a result, for torch.compile, torch.export and the meta device.
"""

from . import attention, common, csr, layouts, neuron, prepared, spgemm, spike, tile  # noqa: F401
