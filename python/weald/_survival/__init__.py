"""Survival forests and causal survival forests, for right-censored times."""
