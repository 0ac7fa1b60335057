"""Models, priors and counts that several test files use."""

import numpy as np
import pandas as pd

import phmm_helpers as ph

LAMB, QUAKES = ph.example("fetal_lamb"), ph.example("earthquakes")
TWO_STATE_MODEL = ph.Model([1, 5], [[0.9, 0.1], [0.2, 0.8]], [0.5, 0.5])
# Each emission family, with a value for its emission parameter.
FAMILIES = {
    "poisson": {},
    "negative-binomial": {"extra_noise": 0.3},
    "quasi-poisson": {"extra_variance": 1.5},
    "zero-inflated": {"zero_share": 0.25},
}
WEEKLY_MEANS = np.array([10, 10, 10, 10, 10, 2, 2])
# Short enough to enumerate, with a missing count, exposure, and series of lengths 4, 1 and 3.
TINY_COUNTS = ph.Counts(
    [0, 4, np.nan, 6, 2, 1, 0, 7],
    exposure=[1, 0.5, 1, 2, 1.5, 3, 1, 0.7],
    series=list("aaaabccc"),
)


def build_sticky_model(rates, stay=0.95):
    """Return a model with self-transition probability `stay`, and equal other transitions."""
    n_states = len(rates)
    return ph.Model(
        rates,
        np.where(np.eye(n_states), stay, (1 - stay) / (n_states - 1)),
        np.ones(n_states) / n_states,
    )


def build_asymmetric_prior(initial):
    """Return a non-exchangeable prior for two or three states."""
    n_states = len(initial)
    concentration = np.array([[3, 1, 0.4], [0.6, 1.5, 0.8], [1, 0.5, 2]])
    return ph.Prior(
        [1, 2, 3][:n_states], [1.5, 1, 0.8][:n_states], concentration[:n_states, :n_states], initial
    )


def simulate_counts(model, n_steps, seed=0, **options):
    """Return the counts from `ph.simulate`, without the latent path."""
    return ph.simulate(model, n_steps, seed, **options)[0]


def build_two_site_table(n_future=4):
    """Return two series of unequal length, with missing counts, exposure and covariates.

    Each ends with `n_future` rows that have no count.
    """
    rng, sizes = np.random.default_rng(0), np.array([44, 36]) + n_future
    step = np.concatenate([np.arange(48 + n_future)[-size:] for size in sizes])
    table = pd.DataFrame(
        {
            "site": np.repeat(["north", "south"], sizes),
            "month": pd.date_range("2020-01-01", periods=48 + n_future, freq="MS")[step],
            "beds": rng.uniform(0.5, 2, len(step)),
            "rain": rng.normal(10, 3, len(step)),
            "sky": rng.choice(["clear", "cloud", "fog"], len(step)),
        }
    )
    rate = np.where(step < 26, 4, 20) * np.where(table.site == "north", 1.3, 1)
    mean = rate * table.beds * np.exp(0.1 * (table.rain - 10) + rng.normal(0, 0.2, len(step)))
    cases = rng.poisson(mean) * (step % 9 != 4)
    return table.assign(cases=np.where((step % 13 == 5) | (step >= 48), np.nan, cases))


def build_two_site_counts(table=None):
    """Return `table`, by default `build_two_site_table()`, as Counts."""
    table = build_two_site_table() if table is None else table
    return ph.Counts(table.cases, table.month, table.beds, table.site, table[["rain", "sky"]])
