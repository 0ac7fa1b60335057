"""Slow tests of the marginalized sampler: calibration, standard errors, and NumPyro."""

import numpy as np
import oracles
import pytest
from examples import LAMB, QUAKES, build_two_site_counts
lazy import jax
lazy import jax.numpy as jnp
lazy import numpyro
lazy from numpyro import distributions as dist

import phmm_helpers as ph
from poisson_hmm.model.parameter_specs import GammaParameter

pytestmark = pytest.mark.slow

N_STEPS, MEAN_RATE = 36, 5.0
EXPOSURE, TREND = np.resize([1, 0.5, 2], N_STEPS), np.linspace(-1, 1, N_STEPS)
MISSING_OFFSETS = np.where(np.arange(N_STEPS) % 11 == 4, np.nan, 0)


def simulate_from_prior(family, chain, n_states, rng):
    """Draw parameters from the documented priors, and counts with a trend, using only NumPy."""
    true_parameters = {
        "rates": rng.exponential(MEAN_RATE, n_states),
        "coefficients": rng.normal(size=1),
    }
    if chain in ("markov", "independent"):
        true_parameters["rates"].sort()  # the prior is exchangeable
    if chain == "markov":
        path = [rng.integers(n_states)]
        transition = np.array([rng.dirichlet(a) for a in ([4, 1], [1, 4])])
        for _ in range(N_STEPS - 1):
            path.append(rng.choice(n_states, p=transition[path[-1]]) if n_states > 1 else 0)
        true_parameters |= {"transition": transition} if n_states > 1 else {}
        rates = true_parameters["rates"][path]
    elif chain == "independent":
        true_parameters["shares"] = rng.dirichlet(np.ones(n_states))
        rates = rng.choice(true_parameters["rates"], N_STEPS, p=true_parameters["shares"])
    elif chain == "changes":
        cuts = rng.choice(np.arange(1, N_STEPS), n_states - 1, replace=False)
        rates = true_parameters["rates"][(np.arange(N_STEPS) >= cuts[:, None]).sum(axis=0)]
    else:
        sd, phi = true_parameters["drift_sd"], true_parameters["persistence"] = (
            rng.exponential(),
            rng.beta(4, 1),
        )
        x = [rng.normal(0, sd)]
        for _ in range(N_STEPS - 1):
            x.append(rng.normal(phi * x[-1], sd * np.sqrt(1 - phi**2)))
        rates = true_parameters["rates"] * np.exp(x)
    means = rates * EXPOSURE * np.exp(true_parameters["coefficients"] * TREND)
    if family == "negative-binomial":
        noise = true_parameters["extra_noise"] = rng.exponential()
        means = rng.gamma(noise**-2, means * noise**2)
    if family == "quasi-poisson":
        extra = true_parameters["extra_variance"] = rng.gamma(0.5, 20)
        means = rng.gamma(means / extra, extra)
    if family == "zero-inflated":
        true_parameters["zero_share"] = rng.random()
        means = means * (rng.random(N_STEPS) >= true_parameters["zero_share"])
    return true_parameters, ph.Counts(rng.poisson(means) + MISSING_OFFSETS, exposure=EXPOSURE)


def compute_min_calibration_p_value(family, chain, n_states, n_fits):
    """Return the smallest p-value of the tests of rank uniformity (Talts et al. 2018)."""
    rng, ranks, n_ranks, thin = np.random.default_rng(0), [], 20, 5
    prior = ph.Prior.default(None, n_states, mean_rate=MEAN_RATE)
    for seed in range(n_fits):
        true_parameters, counts = simulate_from_prior(family, chain, n_states, rng)
        model_options = {"family": family, "chain": chain, "trend": True}
        fit = ph.fit(
            counts,
            n_states,
            prior,
            chains=1,
            draws=(n_ranks - 1) * thin,
            seed=seed,
            **model_options,
        )
        draws = vars(fit.ordered[0, ::thin])
        ranks.append(
            np.hstack(
                [(draws[name] < x).sum(axis=0).ravel() for name, x in true_parameters.items()]
            )
        )
    p_values = oracles.compute_rank_p_values(np.array(ranks), n_ranks)
    print(f"{family} {chain}: the smallest of {p_values.size} p-values is {p_values.min():.2g}")
    return p_values.min()


@pytest.mark.parametrize(
    ("family", "chain", "n_states"),
    [
        ("negative-binomial", "markov", 2),
        ("quasi-poisson", "markov", 2),
        ("zero-inflated", "markov", 2),
        ("poisson", "independent", 2),
        ("negative-binomial", "changes", 3),
        ("poisson", "drift", 1),
        ("negative-binomial", "drift", 1),
        ("zero-inflated", "drift", 1),
    ],
)
def test_posterior_passes_simulation_based_calibration(family, chain, n_states):
    assert (
        compute_min_calibration_p_value(family, chain, n_states, 200) > oracles.FALSE_POSITIVE_RATE
    )


def test_calibration_rejects_broken_jacobian(monkeypatch):
    original_log_prior = GammaParameter.compute_log_prior

    def compute_log_prior_with_double_jacobian(parameter_spec, u):
        density, gradient = original_log_prior(parameter_spec, u)
        return density + u.sum(axis=1), gradient + 1

    monkeypatch.setattr(GammaParameter, "compute_log_prior", compute_log_prior_with_double_jacobian)
    assert (
        compute_min_calibration_p_value("negative-binomial", "markov", 1, 200)
        < oracles.FALSE_POSITIVE_RATE
    )


EVIDENCE_CASES = {
    "earthquakes, drift": (QUAKES, {"chain": "drift"}),
    "coal, two changes": (ph.example("coal"), {"n_states": 3, "chain": "changes"}),
    "lamb, zero-inflated regimes": (LAMB, {"n_states": 2, "family": "zero-inflated"}),
    "earthquakes, noisy regimes": (QUAKES, {"n_states": 2, "family": "negative-binomial"}),
    "two sites with a baseline": (
        build_two_site_counts(),
        {"n_states": 2, "chain": "changes", "family": "negative-binomial", "series_levels": True},
    ),
}


@pytest.mark.parametrize("name", EVIDENCE_CASES)
def test_evidence_standard_error_matches_variation_between_seeds(name):
    counts, model = EVIDENCE_CASES[name]
    fits = (ph.fit(counts, draws=500, seed=seed, **model) for seed in range(20))
    estimates = [ph.log_evidence(fit, seed, tolerance=0.1) for seed, fit in enumerate(fits)]
    oracles.assert_calibrated_errors(name, estimates)


def test_seasonal_negative_binomial_posterior_matches_numpyro():
    pytest.importorskip("numpyro", reason="the bench extra is not installed")
    numpyro.enable_x64()
    rng, angle = np.random.default_rng(0), 2 * np.pi * np.arange(260) / 52
    harmonics = np.array([function(h * angle) for h in (1, 2) for function in (np.cos, np.sin)])
    means = np.where(np.arange(260) % 45 < 8, 50, 20) * np.exp([0.5, 0.2, -0.1, 0.1] @ harmonics)
    y = rng.poisson(rng.gamma(25, means / 25))

    def define_model():
        rates = numpyro.sample("rates", dist.Exponential(y.sum() / (y @ y)).expand([2]))
        transition = numpyro.sample("transition", dist.Dirichlet(jnp.array([[4.0, 1], [1, 4]])))
        noise = numpyro.sample("extra_noise", dist.Exponential(1))
        season = jnp.exp(numpyro.sample("coefficients", dist.Normal().expand([4])) @ harmonics)
        log_emissions = dist.NegativeBinomial2(season[:, None] * rates, noise**-2).log_prob(
            y[:, None]
        )

        def filter_step(predicted, log_emission):
            joint = predicted * jnp.exp(log_emission)
            return joint @ transition / joint.sum(), jnp.log(joint.sum())

        numpyro.factor(
            "counts", jax.lax.scan(filter_step, jnp.full(2, 0.5), log_emissions)[1].sum()
        )

    start = numpyro.infer.init_to_value(values={"rates": jnp.array([20.0, 50]), "extra_noise": 0.2})
    kernel = numpyro.infer.NUTS(define_model, dense_mass=True, init_strategy=start)
    mcmc = numpyro.infer.MCMC(kernel, num_warmup=500, num_samples=8000, progress_bar=False)
    mcmc.run(jax.random.PRNGKey(0))
    numpyro_draws = {
        name: np.asarray(x) for name, x in mcmc.get_samples(group_by_chain=True).items()
    }
    assert (np.diff(numpyro_draws["rates"]) > 0).all()
    our_draws = ph.fit(y, 2, draws=4000, family="negative-binomial", period=52, harmonics=2).ordered
    for name, draws in numpyro_draws.items():
        centre, sd = draws.mean(axis=(0, 1)), draws.std(axis=(0, 1))
        scores = [(x - centre) / sd for x in (vars(our_draws)[name], draws)]
        shift, ratio = abs(scores[0].mean(axis=(0, 1))).max(), scores[0].std(axis=(0, 1))
        print(f"{name}: means differ by {shift:.3f} sd at most; ratio of sds {ratio.round(3)}")
        for power in 1, 2:
            mean, error = oracles.compute_mean_and_error(scores[1] ** power, n_batches=40)
            oracles.assert_mean(scores[0] ** power, mean, tolerance=oracles.MAX_Z_SCORE * error)
