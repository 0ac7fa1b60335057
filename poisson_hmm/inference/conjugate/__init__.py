"""Inference for the conjugate Poisson hidden Markov model: Gibbs sampling, EM and evidence."""
