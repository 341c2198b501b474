"""Fitting the members and weights of stacked ensembles. The core predicts with them."""
