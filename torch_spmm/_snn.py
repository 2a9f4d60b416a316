"""Pickles of format 1 name four modules below this one; their migration answers for all."""

import sys

from ._stored import spiking_pickles

for _name in ("sequence", "synapses", "for_snntorch", "for_spikingjelly"):
    sys.modules[f"{__name__}.{_name}"] = spiking_pickles
