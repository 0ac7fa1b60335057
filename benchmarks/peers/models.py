"""NumPyro models with poisson-hmm's default priors. Discrete states are marginalized."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.scipy.special import gammaln, logsumexp
from numpyro import distributions as dist
from scipy.linalg import helmert

from benchmarks.peers import NamedArrays, Problem, SeriesProblem
from benchmarks.peers.emissions import compute_log_emissions

SERIES_SCALE, TRANSITION_COEFFICIENT_SD = 0.3, 1.5


def _marginalize_states(
    log_emissions: jax.Array, initial: np.ndarray, transition: jax.Array
) -> jax.Array:
    """Return the log-likelihood of `log_emissions` (time, ..., state), by the forward pass."""

    def filter_step(predicted: jax.Array, emission: jax.Array) -> tuple[jax.Array, jax.Array]:
        joint = predicted * emission
        total = joint.sum(axis=-1, keepdims=True)
        return (joint / total) @ transition, total

    maxima = jax.lax.stop_gradient(log_emissions.max(axis=-1, keepdims=True))
    initial_probabilities = jnp.broadcast_to(initial, log_emissions.shape[1:])
    return (
        jnp.log(
            jax.lax.scan(filter_step, initial_probabilities, jnp.exp(log_emissions - maxima))[1]
        ).sum()
        + maxima.sum()
    )


def _marginalize_change_points(log_emissions: jax.Array) -> jax.Array:
    """Return the log-likelihood summed over all change points, from `log_emissions` (time,
    segment).
    """
    cumulative = jnp.cumsum(log_emissions, axis=0)
    log_forward = cumulative[:, 0]  # of the counts so far, given that the current segment is k
    for k in range(1, log_emissions.shape[1] - 1):
        log_entry = jax.lax.cumlogsumexp(log_forward[:-1] - cumulative[k - 1 : -1, k])
        log_forward = log_entry + cumulative[k:, k]
    return logsumexp(log_forward[:-1] - cumulative[-len(log_forward) : -1, -1]) + cumulative[-1, -1]


def define_poisson_model(problem: Problem) -> None:
    """Define the Poisson hidden Markov model."""
    rates = numpyro.sample("rates", dist.Gamma(problem.gamma_shape, problem.gamma_rate))
    transition = jnp.asarray(numpyro.sample("transition", dist.Dirichlet(problem.concentration)))
    log_emissions = compute_log_emissions(problem, jnp.asarray(rates))
    numpyro.factor("counts", _marginalize_states(log_emissions, problem.initial, transition))


def define_transition_covariate_model(problem: Problem, covariate: np.ndarray) -> None:
    """Define Poisson regimes whose moves depend on the standardized `covariate` (time,)."""
    n_states = len(problem.rates)
    rates = numpyro.sample("rates", dist.Gamma(problem.gamma_shape, problem.gamma_rate))
    transition = numpyro.sample("transition", dist.Dirichlet(problem.concentration))
    slopes = numpyro.sample(
        "slopes", dist.Normal(0, TRANSITION_COEFFICIENT_SD).expand([n_states * (n_states - 1)])
    )
    # Each entry is a vector over time, and the diagonal needs no exponential.
    odds_ratios = iter(jnp.exp(slopes[:, None] * np.roll(covariate, -1)))
    rows = [
        [transition[i, j] * (1 if i == j else next(odds_ratios)) for j in range(n_states)]
        for i in range(n_states)
    ]
    matrices = jnp.stack([jnp.stack([x / sum(row) for x in row], axis=-1) for row in rows], axis=1)

    def filter_step(predicted: jax.Array, inputs: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        joint = predicted * inputs[0]
        return ((joint / joint.sum())[:, None] * inputs[1]).sum(axis=0), joint.sum()

    log_emissions = compute_log_emissions(problem, jnp.asarray(rates))
    maxima = jax.lax.stop_gradient(log_emissions.max(axis=-1, keepdims=True))
    inputs = jnp.exp(log_emissions - maxima), matrices
    totals = jax.lax.scan(filter_step, jnp.asarray(problem.initial), inputs)[1]
    numpyro.factor("counts", jnp.log(totals).sum() + maxima.sum())


def _sample_log_baseline(problem: SeriesProblem) -> jax.Array:
    """Sample the baseline's parameters. Return the log multiplier of the rate, (time, series)."""
    total = jnp.zeros((1, 1))
    if n_columns := problem.harmonics.shape[1]:
        coefficients = numpyro.sample("coefficients", dist.Normal().expand([n_columns]))
        total += (problem.harmonics @ coefficients)[:, None]
    if n_free := len(problem.values) - 1:
        cauchy = dist.MultivariateStudentT(1, np.zeros(n_free), SERIES_SCALE * np.eye(n_free))
        intercepts = numpyro.sample("contrasts", cauchy) @ helmert(n_free + 1)
        total += numpyro.deterministic("series_levels", intercepts)
    return total


def define_negative_binomial_model(problem: SeriesProblem) -> None:
    """Define negative binomial regimes or changes, with one log-gamma per distinct count."""
    n_states, y = len(problem.true_parameters["rates"]), problem.values.T[..., None]
    rates = numpyro.sample("rates", dist.Exponential(1 / problem.mean_rate).expand([n_states]))
    size = numpyro.sample("extra_noise", dist.Exponential()) ** -2.0
    log_scale = _sample_log_baseline(problem)[..., None]
    log_emissions = y * (jnp.log(rates) + log_scale) - (y + size) * jnp.log1p(
        rates / size * jnp.exp(log_scale)
    )
    distinct, frequencies = np.unique(y, return_counts=True)
    constant = frequencies @ (gammaln(distinct + size) - gammaln(size) - distinct * jnp.log(size))
    log_emissions = log_emissions[:, 0] if len(problem.values) == 1 else log_emissions
    if problem.chain == "changes":
        numpyro.factor("counts", constant + _marginalize_change_points(log_emissions))
        return
    transition = jnp.asarray(numpyro.sample("transition", dist.Dirichlet(problem.concentration)))
    initial = np.full(n_states, 1 / n_states)
    numpyro.factor("counts", constant + _marginalize_states(log_emissions, initial, transition))


def define_drift_model(problem: SeriesProblem) -> None:
    """Define Poisson counts with an AR(1) log rate.

    The parameterization is centred, which is efficient when the counts are informative.
    """
    (y,) = problem.values
    rate = numpyro.sample("rates", dist.Exponential(1 / problem.mean_rate).expand([1]))
    sd = numpyro.sample("drift_sd", dist.Exponential())
    persistence = numpyro.sample("persistence", dist.Beta(4, 1))
    log_rates = numpyro.sample(
        "log_rates", dist.ImproperUniform(dist.constraints.real, (), y.shape)
    )
    x, step_sd = log_rates - jnp.log(rate), sd * jnp.sqrt(1 - persistence**2)
    log_transitions = dist.Normal(persistence * x[:-1], step_sd).log_prob(x[1:]).sum()
    numpyro.factor("path", dist.Normal(0, sd).log_prob(x[0]) + log_transitions)
    log_means = log_rates + _sample_log_baseline(problem)[:, 0]
    numpyro.factor("counts", (y * log_means - jnp.exp(log_means)).sum())


def get_initial_values(problem: SeriesProblem) -> NamedArrays:
    """Return the true parameters under these models' site names, as starting values."""
    values = problem.true_parameters | {"log_rates": np.log(problem.values[0] + 0.5)}
    if "series_levels" in values:
        values["contrasts"] = helmert(len(problem.values)) @ values["series_levels"]
    return values
