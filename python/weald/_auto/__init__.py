"""AutoForest: a stacked ensemble of forests and boosted trees that chooses its own settings."""
