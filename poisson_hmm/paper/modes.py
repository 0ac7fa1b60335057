"""Label modes: the permutations of the prior's state labels when sorted by rate."""

import numpy as np
import pandas as pd

from poisson_hmm.inference.diagnostics import compute_monte_carlo_error
from poisson_hmm.inference.fit import Fit


def classify_label_mode(rates: np.ndarray) -> np.ndarray:
    """Return each draw's labels in increasing order of rate, as in "1<3<2".

    `rates` has shape (..., n_states), and the result has shape (...).
    """
    orders = rates.argsort().reshape(-1, rates.shape[-1]) + 1
    unique_orders, inverse = np.unique(orders, axis=0, return_inverse=True)
    names = np.array(["<".join(map(str, order)) for order in unique_orders])
    return names[inverse].reshape(rates.shape[:-1])


def label_modes(fit: Fit) -> pd.DataFrame:
    """Return each label mode's posterior probability, largest first, with its Monte Carlo error."""
    modes = classify_label_mode(fit.as_sampled.rates)
    names = np.unique(modes)
    indicators = (modes == names[:, None, None]).astype(float)
    columns = {
        "share": indicators.mean(axis=(1, 2)),
        "error": compute_monte_carlo_error(indicators),
    }
    return pd.DataFrame(columns, pd.Index(names, name="order")).sort_values(
        "share", ascending=False
    )
