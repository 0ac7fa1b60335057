"""Likelihood, state probabilities and the Viterbi path, conditional on the parameters.

The public functions take a Model or a Fit. A plain Poisson Model uses specialized kernels.
"""

from typing import Any

import numpy as np
from scipy.special import logsumexp

from poisson_hmm.data.columns import POSITIONAL_LOCATION, validate_count_column
from poisson_hmm.data.counts import coerce_to_counts
from poisson_hmm.inference import predictive
from poisson_hmm.inference.count_validation import build_zero_likelihood_error, validate_channels
from poisson_hmm.inference.kernel_inputs import pack_arrays, pack_counts
from poisson_hmm.inference.latent import get_latent_model, markov
from poisson_hmm.inference.observations import Observations
from poisson_hmm.kernels import passes
from poisson_hmm.kernels.records import PackedCounts, allocate_emissions
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.parameter_specs import LOG_ZERO
from poisson_hmm.model.parameters import Model, to_fixed_model, validate_parameter_source


def _is_plain_model(model: Any) -> bool:
    return isinstance(model, Model) and model.spec.is_plain


def _pack_plain_counts(counts: Any, model: Model) -> PackedCounts:
    """Validate and pack `counts`. A vector skips `Counts`, which costs more than a short pass."""
    if type(counts) is np.ndarray and counts.ndim == 1:
        values = validate_count_column(counts, POSITIONAL_LOCATION)
        values.setflags(write=False)
        return pack_arrays(values, None, (0, len(values)))
    counts = coerce_to_counts(counts)
    validate_channels(counts, model.spec)
    return pack_counts(counts)


def _copy_parameters(model: Model) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return writable copies of `initial`, `rates` and `transition`, the type that is compiled."""
    return model.initial.copy(), model.rates.copy(), model.transition.copy()


def _prepare_inputs(counts: Any, model: Any) -> tuple[Observations, Draws]:
    """Return `counts` bound to the model's spec, and as many draws as the budget allows."""
    observations = Observations(coerce_to_counts(counts), validate_parameter_source(model).spec)
    width = get_latent_model(observations.spec).get_filter_width(observations.spec)
    return observations, model.select_draws(predictive.choose_draw_count(len(observations) * width))


def _reject_zero_likelihood(log_probability: float, counts: Any, model: Any) -> None:
    if not log_probability > LOG_ZERO / 2:
        counts, draws = coerce_to_counts(counts), model.select_draws(1)
        raise build_zero_likelihood_error(counts, model.spec, draws)


def _prepare_path_inputs(counts: Any, model: Any) -> tuple[Observations, Draws]:
    """Return `_prepare_inputs`, requiring discrete states and a path of positive probability."""
    observations, draws = _prepare_inputs(counts, model)
    observations.spec.require_states()
    _reject_zero_likelihood(
        get_latent_model(observations.spec).compute_log_likelihood(observations, draws[:1])[0],
        counts,
        model,
    )
    return observations, draws


def log_likelihood(counts: Any, model: Any) -> float:
    """Return log p(counts | model), including -sum(log y!). A Fit averages p over its draws."""
    if _is_plain_model(model):
        data, value = _pack_plain_counts(counts, model), np.empty(1)
        initial, rates, transition = _copy_parameters(model)
        emissions = allocate_emissions(len(data.y), len(rates))
        passes.fill_log_likelihoods(
            data, initial[None], rates[None], transition[None], emissions, value
        )
        return float(value[0])
    observations, draws = _prepare_inputs(counts, model)
    latent = get_latent_model(observations.spec)
    chunk_values = [
        latent.compute_log_likelihood(observations, chunk)
        for chunk in observations.iter_chunks(draws, latent.get_likelihood_width(observations.spec))
    ]
    log_mean = float(logsumexp(np.concatenate(chunk_values)) - np.log(len(draws)))
    return -np.inf if log_mean <= LOG_ZERO / 2 else log_mean


def _infer_state_probabilities(counts: Any, model: Any, smoothed: bool) -> np.ndarray:
    """Return smoothed or filtered state probabilities, shape (time, state)."""
    if not _is_plain_model(model):
        has_changes = validate_parameter_source(model).spec.latent_chain.has_changes
        prepare = _prepare_path_inputs if smoothed and has_changes else _prepare_inputs
        probability = predictive.compute_state_probabilities(*prepare(counts, model), smoothed)
        _reject_zero_likelihood(probability[0, 0], counts, model)  # which is then NaN
        return probability
    data, n_states = _pack_plain_counts(counts, model), model.n_states
    emissions = allocate_emissions(len(data.y), n_states)
    probability, transition_counts = np.empty((len(data.row), n_states)), np.zeros((n_states,) * 2)
    log_probability = passes.compute_state_probabilities(
        data, *_copy_parameters(model), smoothed, emissions, probability, transition_counts
    )
    _reject_zero_likelihood(log_probability, counts, model)
    return probability


def filter_states(counts: Any, model: Any) -> np.ndarray:
    """Return P(state at t | counts up to t), shape (time, state)."""
    return _infer_state_probabilities(counts, model, smoothed=False)


def smooth_states(counts: Any, model: Any) -> np.ndarray:
    """Return P(state at t | all the counts), shape (time, state)."""
    return _infer_state_probabilities(counts, model, smoothed=True)


def viterbi(counts: Any, model: Any) -> np.ndarray:
    """Return the most probable sequence of states, numbered from 0, shape (time,).

    A Fit is evaluated at its posterior mean.
    """
    model = to_fixed_model(model)
    if not model.spec.is_plain:
        return markov.find_viterbi_path(*_prepare_path_inputs(counts, model))
    data, (initial, rates, transition) = _pack_plain_counts(counts, model), _copy_parameters(model)
    path = np.empty(len(data.row), np.int64)
    backpointers = np.empty((len(path), len(rates)), np.uint8)
    log_emission = np.empty((len(data.y), len(rates)))
    log_probability = passes.decode_path(
        data, initial, rates, transition, log_emission, backpointers, path
    )
    _reject_zero_likelihood(log_probability, counts, model)
    return path
