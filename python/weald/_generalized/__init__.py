"""Generalized random forests, and estimates with standard errors."""
