"""Run one with `python -m examples.gnn` or `python -m examples.pruned_bert`."""
