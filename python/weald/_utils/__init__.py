"""Validation, warnings, threads, results and plots: utilities that do not depend on forests."""
