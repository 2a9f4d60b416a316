"""Converts whole models: one walker and one report, and rules for each kind of model."""
