"""Single decision trees, and their pruning."""
