"""Sentences on the checks that only counts with several channels have."""

# For each statistic: what it measures, and what too high and too low an observed value suggest.
_CHANNEL_STATISTICS = {
    "channel dispersion": (
        "The channels, taken one at a time, vary",
        "more than the model allows. Try more states, or the negative binomial family",
        "less than the model expects",
    ),
    "channel correlation": (
        "The channels move together",
        "more than the shared state explains. Try more states",
        "less than the model expects",
    ),
}


def describe_channel_statistic(name: str, passed: bool, is_too_high: bool) -> str:
    """Return the sentence for the check of the statistic `name`."""
    subject, too_high, too_low = _CHANNEL_STATISTICS[name]
    outcome = (
        "about as much as the model expects" if passed else too_high if is_too_high else too_low
    )
    return f"{subject} {outcome}."
