"""Causal and instrumental forests.

`estimators` has the public classes, and `base` has their parameters and summary methods. `fitting`
lists the stages of a fit, which produce a `CausalState`. Every summary is computed from the
`NuisanceEstimates` in that state.

In ``einsum`` subscripts, n is the row, t the treatment, z the instrument and o the outcome.
"""
