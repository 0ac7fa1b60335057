"""Full passes over the data at fixed parameters: likelihood, state probabilities, Viterbi path."""

import math

from poisson_hmm.kernels.backward import smooth_in_place
from poisson_hmm.kernels.compiler import kernel
from poisson_hmm.kernels.forward import normalize_filtered, run_forward_pass
from poisson_hmm.kernels.poisson import fill_emissions, fill_log_emissions
from poisson_hmm.kernels.records import Array, Emissions, PackedCounts
from poisson_hmm.kernels.viterbi import find_viterbi_path


@kernel
def fill_log_likelihoods(
    data: PackedCounts, initial: Array, rates: Array, Q: Array, emissions: Emissions, values: Array
) -> None:
    """Fill `values` (n,) with log p(y) for `initial`, `rates` (n, K) and `Q` (n, K, K)."""
    for draw in range(len(values)):
        fill_emissions(rates.shape[1], data, rates[draw], emissions)
        values[draw] = 0.0
        for series in range(len(data.bounds) - 1):
            row = data.row[data.bounds[series] : data.bounds[series + 1]]
            no_output = emissions.log[:0]
            values[draw] += run_forward_pass(initial[draw], Q[draw], emissions, row, no_output)[0]


@kernel
def compute_state_probabilities(
    data: PackedCounts,
    initial: Array,
    rates: Array,
    Q: Array,
    smoothed: bool,
    emissions: Emissions,
    probability: Array,
    transition_counts: Array,
) -> float:
    """Fill `probability` (T, K) with P(z_t | y) if `smoothed`, else P(z_t | y_1..t).

    Returns the log-likelihood. If `smoothed`, the expected transition counts are added to
    `transition_counts` (K, K).
    """
    fill_emissions(len(rates), data, rates, emissions)
    log_likelihood = 0.0
    for series in range(len(data.bounds) - 1):
        time_slice = slice(data.bounds[series], data.bounds[series + 1])
        weights = probability[time_slice]
        series_log_likelihood, in_log_space = run_forward_pass(
            initial, Q, emissions, data.row[time_slice], weights
        )
        log_likelihood += series_log_likelihood
        if smoothed:
            smooth_in_place(len(rates), in_log_space, Q, weights, transition_counts)
        else:
            normalize_filtered(weights, in_log_space)
    return log_likelihood


@kernel
def decode_path(
    data: PackedCounts,
    initial: Array,
    rates: Array,
    Q: Array,
    log_emission: Array,
    backpointers: Array,
    path: Array,
) -> float:
    """Fill `path` (T,) with the Viterbi path, and return its log p(y, z).

    `log_emission` (rows, K) and `backpointers` (T, K) are working memory. `initial` and `Q` are
    overwritten with their logarithms.
    """
    for i in range(len(rates)):
        initial[i] = math.log(initial[i])
        for j in range(len(rates)):
            Q[i, j] = math.log(Q[i, j])
    fill_log_emissions(data, rates, log_emission)
    log_probability = 0.0
    for series in range(len(data.bounds) - 1):
        time_slice = slice(data.bounds[series], data.bounds[series + 1])
        row = data.row[time_slice]
        log_probability += find_viterbi_path(
            len(rates), initial, Q, log_emission, row, backpointers, path[time_slice]
        )
    return log_probability
