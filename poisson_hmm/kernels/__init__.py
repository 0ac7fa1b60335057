"""Compiled recursions and Gibbs sweeps. `docs/methods.md` derives them in the same symbols.

Kernels do not validate or allocate: their callers in `inference` do both. Throughout, `T` is the
number of time steps, `K` the number of states, `Q` the transition matrix and `z` a state.
`transitions` lets the same recursions take a `Q` that varies in time.
`forward`, `backward`, `viterbi` and `single_site` take only emission probabilities. The Poisson
distribution is implemented in `poisson`; other families pass emission arrays to `batches`, which
`negative_binomial` computes for its family.
"""
