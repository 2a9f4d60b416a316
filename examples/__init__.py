"""Run one with `python -m examples.gcn` or `python -m examples.pruned_bert`."""
