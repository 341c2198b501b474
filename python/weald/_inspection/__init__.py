"""Functions that explain a fitted model: importance, SHAP values, dependence and tree diagrams."""
