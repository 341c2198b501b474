"""Estimators without a target: anomaly detection and imputation."""
