"""Conformal intervals and sets, decision thresholds and class reports, from held-out rows."""
