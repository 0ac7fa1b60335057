"""Sentences that report a fit's convergence diagnostics."""

from poisson_hmm.limits import MAX_R_HAT, MIN_ESS
from poisson_hmm.messages.words import the


def format_convergence(
    *,
    model_name: str,
    plain_n_states: int | None,
    converged: bool,
    n_sweeps: int,
    max_r_hat: float,
    min_ess: float,
) -> str:
    """Return one sentence with the convergence status after `n_sweeps` sweeps per chain.

    The plain model is identified by `plain_n_states`. If that is None, `model_name` is used.
    """
    subject = f"of {the(model_name)}" if plain_n_states is None else f"with K = {plain_n_states}"
    status = "converged" if converged else "has NOT converged"
    thresholds = "" if converged else f" (the aim is at most {MAX_R_HAT} and at least {MIN_ESS})"
    return (
        f"The fit {subject} {status} after {n_sweeps:,} sweeps a chain: the largest R-hat is "
        f"{max_r_hat:.3f} and the smallest effective sample size is {min_ess:,.0f}{thresholds}."
    )


def format_effective_size(model_name: str, effective_size: float, target_size: int) -> str:
    """Return one sentence with the convergence status of importance sampling."""
    status = "converged" if effective_size >= target_size else "has NOT converged"
    return (
        f"The fit of {the(model_name)} {status}: its importance sample has an effective size of "
        f"{int(effective_size):,}, and the aim is at least {target_size}."
    )


def format_convergence_warning(description: str, is_structural: bool) -> str:
    """Append the remedy to `description`, the sentence on an unconverged fit."""
    if is_structural:
        return f"{description} Give more `draws`, and raise any `max_sweeps` that you set."
    return f"{description} Run it for longer, or try fewer states."
