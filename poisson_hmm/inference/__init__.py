"""Inference: recursions, maximum likelihood, posterior sampling and the `Fit` result."""
