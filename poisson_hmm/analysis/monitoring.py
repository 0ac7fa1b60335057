"""`monitor`: test each count after the end of a fit against its predictive distribution."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from poisson_hmm.analysis.merging import MergedCounts, get_row_labels, merge_counts
from poisson_hmm.analysis.status import MAX_REPORTING_LAG, find_suspect_rows
from poisson_hmm.data.counts import Counts, coerce_to_counts, find_last_observed_rows
from poisson_hmm.inference import predictive
from poisson_hmm.inference.channel_counts import ChannelCounts
from poisson_hmm.inference.count_validation import validate_counts_possible
from poisson_hmm.inference.fit import Fit, validate_fit
from poisson_hmm.inference.latent import get_latent_model
from poisson_hmm.inference.latent.results import RateMixture, UsualLevel
from poisson_hmm.inference.observations import Observations, mask_missing
from poisson_hmm.inference.usual_level import infer_usual_states
from poisson_hmm.limits import InputError
from poisson_hmm.messages import monitoring as messages
from poisson_hmm.model.draws import Draws
from poisson_hmm.model.mixture import CountMixture
from poisson_hmm.progress import show_progress

MAX_DRAWS = 400
QUANTILE_COST = 20  # cost of one row's limit, relative to filtering one row
# A fit is stale once the new steps exceed this fraction of the fitted steps, or once the new counts
# are shifted from the usual level by this z-score. Both tests need a minimum number of new steps.
STALE_FRACTION, STALE_Z_SCORE, MIN_STALE_STEPS = 0.25, 5.0, 12


def _get_final_usual_level(fit: Fit, series: np.ndarray) -> UsualLevel:
    """Return the usual level at the last fitted row of each of `series`. A few draws suffice."""
    usual = infer_usual_states(fit.observations, fit.select_draws(16))
    final_rows = fit.observations.last_indices[
        pd.Index(fit.counts.labels).get_indexer(pd.Index(series))
    ]
    return usual._replace(state=usual.state[final_rows])


def _predict_latent_one_step(
    observations: Observations, draws: Draws, rows: np.ndarray
) -> RateMixture:
    """Return the one-step predictive distribution of the latent rate at `rows`, for each draw."""
    latent_model = get_latent_model(observations.spec)
    chunks = observations.iter_chunks(draws, latent_model.get_likelihood_width(observations.spec))
    predictions = (latent_model.predict_one_step(observations, chunk) for chunk in chunks)
    return RateMixture.concatenate_draws(
        [
            prediction._replace(
                rates=prediction.rates[..., rows], rate_cv=prediction.rate_cv[..., rows]
            )
            for prediction in predictions
        ]
    )


def _mask_untrusted_counts(fit: Fit, merged: MergedCounts) -> Counts:
    """Return the merged counts without those that must not move the usual level.

    Those are the new counts, so that an outbreak cannot raise its own limit. A drift continues from
    its last level, so it also loses a brief final fall, which may be late reports.
    """
    counts, values = merged.counts, merged.counts.channel_values.copy()
    values[merged.rows] = np.nan
    if fit.spec.chain == "drift":
        stops = find_last_observed_rows(counts, values[:, 0]) + 1
        for series_index, rows in find_suspect_rows(fit).items():
            stop = stops[counts.labels.index(fit.counts.labels[series_index])]
            values[stop - (rows.stop - rows.start) : stop] = np.nan
    return counts.with_values(values)


def _predict_usual_counts(
    fit: Fit, merged: MergedCounts, draws: Draws
) -> tuple[CountMixture, np.ndarray]:
    """Return the distribution at the usual level, and the usual count, at the new rows."""
    spec, rows = fit.spec, merged.rows
    observations = Observations(_mask_untrusted_counts(fit, merged), spec)
    if spec.structure:
        level = infer_usual_states(observations, draws).moving_level
        assert level is not None
        mixture = level.distribution
        mixture = replace(mixture, means=mixture.means[rows], mean_cv=mixture.mean_cv[rows])
        return mixture, level.means[rows]
    if spec.latent_chain.has_states:
        labels = get_row_labels(merged.counts)[rows]
        # The limit is for the sum of the channels that have a count.
        channel_counts = ChannelCounts.from_values(merged.counts.channel_values[rows])
        usual = _get_final_usual_level(fit, labels)._replace(channel_counts=channel_counts)
        rates = usual.to_rate_mixture(draws)
    else:
        rates = _predict_latent_one_step(observations, draws, rows)
    terms = observations.usual_terms.select_rows(rows)
    log_scale = terms.compute_log_multiplier(draws)
    mixture = rates.to_count_mixture(spec, draws, log_scale, terms.exposure).pool_draws()
    if spec.latent_chain.has_states:
        return mixture, mixture.mean
    # Far ahead, a few extreme draws would set the arithmetic mean of a drift.
    return mixture, np.exp((mixture.weights * np.log(mixture.means)).sum(axis=-1))


def _find_level_shifts(table: pd.DataFrame, mid_cdf: np.ndarray) -> pd.DataFrame:
    """Return the `series` whose latest counts lie to one side of the usual level, with the time
    `since` when and their `ratio` to it. `mid_cdf` is P(Y < y) + P(Y = y) / 2 for each row.

    The residuals are clipped, so that a few outbreaks do not count as a shift.
    """
    table = table.assign(residual=ndtri(mid_cdf.clip(0.05, 0.95))).dropna(subset="residual")
    shifts = []
    for label, group in table.groupby("series", sort=False):
        latest_first = group.residual.to_numpy()[::-1]
        z_scores = latest_first.cumsum() / np.sqrt(np.arange(1, len(group) + 1))
        window = group.tail(int(abs(z_scores).argmax()) + 1)
        sign = np.sign(window.residual.sum())
        is_shifted = len(window) >= MIN_STALE_STEPS and abs(z_scores).max() > STALE_Z_SCORE
        if is_shifted and sign * np.median(latest_first[:MIN_STALE_STEPS]) > 1:
            ratio = window["count"].sum() / window.usual.sum()
            shifts.append((label, window.time.iloc[0], ratio))
    return pd.DataFrame(shifts, columns=["series", "since", "ratio"])


def _find_silent_series(fit: Fit, merged: MergedCounts) -> pd.Series:
    """Return the time of the last count of each series that lacks the latest one, by label.

    A series that had ended well before the end of the fit is left out.
    """
    counts, fitted = merged.counts, fit.counts
    last_rows = find_last_observed_rows(counts, counts.values)
    last_times = pd.Series(counts.index[last_rows], counts.labels)[last_rows >= 0]
    cutoff_index = max(fitted.time_indices.max() - MAX_REPORTING_LAG, 0)
    cutoff = fitted.index[fitted.time_indices >= cutoff_index].min()
    return last_times[(cutoff <= last_times) & (last_times < last_times.max())]


def _build_notes(
    fit: Fit, merged: MergedCounts, table: pd.DataFrame, mid_cdf: np.ndarray
) -> list[str]:
    """Return notes on new, silent and revised series, on level shifts and on a stale fit."""
    counts, n_steps = fit.counts, table.time.nunique()
    shifts = _find_level_shifts(
        table.assign(series=get_row_labels(merged.counts)[merged.rows]),
        np.where(merged.is_incomplete, np.nan, mid_cdf),
    )
    is_stale = n_steps > max(STALE_FRACTION * (counts.time_indices.max() + 1), MIN_STALE_STEPS)
    has_common_times = n_steps and counts.time is not None
    notes = [
        "" if n_steps else messages.describe_no_new_count(counts),
        messages.describe_unknown_series(merged.unknown_labels),
        messages.describe_silent_series(counts, _find_silent_series(fit, merged))
        if has_common_times
        else "",
        messages.describe_revisions(counts, merged.revisions),
        messages.describe_level_shifts(counts, shifts),
        messages.describe_stale_fit(counts, n_steps) if is_stale else "",
    ]
    return [note for note in notes if note]


@show_progress("Monitoring")
def monitor(fit: Fit, counts: Any, rate: float = 0.01) -> pd.DataFrame:
    """Test each count after the fit's last. `counts` has the whole series or, if dated, new rows.

    The table has the `count`, the `usual` count, the upper `limit`, and `tail`, the probability of
    at least that count at the usual level. `alarm` is true where the count exceeds the limit, which
    at the usual level has probability at most `rate`. For regimes, `p_state_k` is the filtered
    probability of state k. With channels, the count is the sum of those that are not missing.

    The usual level is that of the usual regime or the last segment, or else a forecast from the end
    of the fit. No new count moves it. A count that is `incomplete` is a lower bound, so its alarm
    stands but its absence does not. `table.attrs["notes"]` reports new, silent and revised series,
    a new level and a stale fit, and each note is also issued as a warning.
    """
    if isinstance(rate, bool) or not (isinstance(rate, int | float) and 1e-9 <= rate <= 0.5):
        raise InputError(
            f"`rate` is {rate!r}; expected a false alarm probability from 1e-9 to 0.5."
        )
    merged = merge_counts(validate_fit(fit), coerce_to_counts(counts))
    counts, rows, values = merged.counts, merged.rows, merged.values
    width = get_latent_model(fit.spec).get_likelihood_width(fit.spec)
    cost_per_draw = max(len(counts), QUANTILE_COST * len(rows)) * width
    draws = fit.select_draws(predictive.choose_draw_count(cost_per_draw, MAX_DRAWS))
    usual, usual_counts = _predict_usual_counts(fit, merged, draws)
    y = np.nan_to_num(values)
    cdf_below, limit = mask_missing(usual.cdf(y - 1), values), usual.quantile(1 - rate)
    columns = {} if counts.series is None else {"series": counts.series[rows]}
    table = pd.DataFrame(columns | {"time": counts.index[rows], "count": pd.array(values, "Int64")})
    table = table.assign(
        usual=usual_counts, limit=limit, tail=(1 - cdf_below).clip(0, 1), alarm=values > limit
    )
    if merged.is_incomplete.any():
        table["incomplete"] = merged.is_incomplete
    if fit.spec.has_regimes:
        complete_values = counts.channel_values.copy()
        complete_values[rows[merged.is_incomplete & ~table.alarm.to_numpy()]] = np.nan
        observations = Observations(counts.with_values(complete_values), fit.spec)
        validate_counts_possible(observations.counts, fit.spec)
        filtered = predictive.compute_state_probabilities(observations, draws, smoothed=False)[rows]
        table = table.assign(**{f"p_state_{k}": p for k, p in enumerate(filtered.T, 1)})
    table.attrs["notes"] = _build_notes(fit, merged, table, (cdf_below + usual.cdf(y)) / 2)
    for note in table.attrs["notes"]:
        warnings.warn(note, stacklevel=3)  # past the decorator
    fit.warn_unless_converged(stacklevel=4)
    return table
