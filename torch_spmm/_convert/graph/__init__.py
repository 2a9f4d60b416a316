"""Converts PyTorch Geometric models.

A converted layer is the same object with a subclass of its class. So it keeps its parameters,
hooks and keys, PyG's helpers find it, and every call reads its present settings. A call that the
subclass cannot serve goes to PyG's own forward.
"""

import sys

from torch.nn import Module

from ..walker import Report, check_model, convert


def convert_gnn(model: Module, *, report: Report = print) -> Module:
    """Converts, in place, the graph convolutions of a PyTorch Geometric model, and returns it.

    These are ``GCNConv``, ``SAGEConv``, ``GINConv``, ``GraphConv``, ``GATConv``, ``GATv2Conv`` and
    ``TransformerConv``; the model may be one of them. It keeps its calls and its ``state_dict``,
    and takes a prepared matrix wherever it takes a sparse tensor. In training mode with gradients
    enabled it runs PyG's code, and so still trains. ``report`` gets a line for each layer that
    holds real work, and one with the share left.
    """
    check_model("torch_spmm.convert_gnn", model)
    if "torch_geometric" not in sys.modules:  # then no layer is PyG's, and it may not be installed
        return convert(model, [], report)
    from . import rule

    model = convert(model, [rule.decide], report, parts=rule.parts)
    rule.share_within(model)
    return model
