"""Alignment of covariates with rows, and validation of serialized counts."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from files import read_content
from numpy.testing import assert_array_equal

from poisson_hmm.data.counts import Counts
from poisson_hmm.io.counts_format import from_arrays, to_arrays
from poisson_hmm.io.groups import split_groups
from poisson_hmm.limits import InputError

NA = np.nan
ROWS = pd.DataFrame(
    [
        ("b", 4, 1, 10, 0.4, "wet", True),
        ("a", 1, 2, 20, 1.1, "dry", False),
        ("b", 1, 3, 30, 0.1, "none", False),
        ("b", 2, 4, 40, 0.2, "wet", True),
        ("b", 7, None, None, 0.7, "dry", False),
        ("b", 5, None, 50, 0.5, None, True),
        ("a", 2, 5, 60, 1.2, "dry", False),
    ],
    columns=["site", "day", "n", "population", "rain", "road", "holiday"],
)
COVARIATE_NAMES = ["rain", "road", "holiday"]
COUNTS = Counts(ROWS.n, ROWS.day, ROWS.population, ROWS.site, covariates=ROWS[COVARIATE_NAMES])


@pytest.mark.parametrize(
    "make_counts",
    [
        lambda: COUNTS,
        lambda: from_arrays(to_arrays(COUNTS)),
        lambda: pickle.loads(pickle.dumps(COUNTS)),
        lambda: read_content(ROWS.to_csv(index=False), covariates="rain,road,holiday"),
    ],
)
def test_covariates_align_with_past_and_future_rows(make_counts):
    counts = make_counts()
    assert_array_equal(counts.values, [3, 4, NA, 1, 2, 5])
    assert_array_equal(counts.covariates.rain, [0.1, 0.2, NA, 0.4, 1.1, 1.2])
    assert_array_equal(counts.covariates.holiday, [0, 1, NA, 1, 0, 0])
    assert list(counts.covariates.road.cat.codes) == [1, 2, -1, 2, 0, 0]
    future_b, future_a = counts.future_covariates
    assert_array_equal(future_b.rain, [0.5, NA, 0.7])
    assert list(future_a.road.cat.categories) == ["dry", "none", "wet"]
    assert (len(future_a), list(counts.to_frame())[-3:]) == (0, COVARIATE_NAMES)
    assert_array_equal(counts.future_exposure[0], [50, NA, NA])
    assert "3 rows after the last count" in counts.describe()


def test_derived_counts_keep_covariates_aligned():
    assert_array_equal(COUNTS.truncate_before(2).future_covariates[0].rain, [NA, 0.4, 0.5, NA, 0.7])
    without_covariates = COUNTS.without_covariates()
    assert (
        without_covariates.covariates,
        without_covariates.future_covariates,
        without_covariates.future_exposure,
    ) == (None,) * 3
    assert without_covariates.checksum == COUNTS.checksum
    replaced = COUNTS.with_values([0, 0, NA, 0, 0, 9])
    assert (replaced.values[-1], replaced.covariates.rain[5]) == (9, 1.2)
    with pytest.raises(InputError, match='Position 3: the covariate "rain" is missing'):
        COUNTS.with_values([0] * 6)
    for groups in (
        split_groups(COUNTS, None, None),
        split_groups(
            ROWS,
            "site",
            None,
            count="n",
            time=None,
            exposure=None,
            series=None,
            covariates=COVARIATE_NAMES,
        ),
    ):
        assert_array_equal(groups["a"]().covariates.rain, [1.1, 1.2])


def test_read_counts_uses_only_requested_covariates():
    text = "day,visits,population\n1,3,7\n2,0,9\n"
    assert read_content(text).covariates is None
    counts = read_content(text, covariates=["population"])
    assert (counts.exposure, list(counts.covariates.population)) == (None, [7, 9])


@pytest.mark.parametrize(("cell", "message"), [("", "is missing"), ("trace", 'is "trace"')])
def test_missing_or_non_numeric_covariate_is_rejected(cell, message):
    with pytest.raises(InputError, match=f'row 3: the covariate "rain" {message}'):
        read_content(f"day,n,rain\n1,3,0.5\n2,0,{cell}\n3,1,2\n", covariates="rain")
    with pytest.raises(InputError, match=f'Position 2: the covariate "rain" {message}'):
        Counts([3, 0, 1], covariates={"rain": [0.5, cell or None, 2]})


@pytest.mark.parametrize(
    ("entry", "replacement", "message"),
    [
        *(("values", [x, 4, NA, 1, 2, 5], "1: the count is") for x in (-999, 2.5, 1e13, np.inf)),
        ("values", [1] * 6, '"rain" is missing'),
        *(("exposure", [x, 1, 1, 1, 1, 1], "not positive and finite") for x in (0, -1, np.inf)),
        ("exposure", [NA, 1, 1, 1, 1, 1], "contains NaN"),
        ("exposure", [1], "`exposure` has length 1; expected 6"),
        *(("bounds", x, "does not increase from 0 to 6") for x in ([0, 4, 7], [0, 0, 6])),
        *(("bounds", x, "not a 1-D integer array") for x in ([0, 4.5, 6], [])),
        ("bounds", [0, 6], "do not match the . series"),
        *(("labels", x, "do not match the . series") for x in (None, ["a"], ["a", "a"])),
        ("labels", [1, 2], "`about.labels.0` is 1"),
        ("labels", "ab", "`about.labels` is 'ab'"),
        ("reading", {"colour": "red"}, "`about.reading` has the unknown key 'colour'"),
        ("timeline", {"stride": 0}, "`about.timeline.stride` is 0"),
        ("timeline", {"stride": True}, "`about.timeline.stride` is True"),
        ("timeline", {"scale": "moon"}, "`about.timeline.scale` is 'moon'"),
        ("timeline", {"fraction": [0, 0]}, "`about.timeline.fraction.1` is 0"),
        ("timeline", {"step": 1}, "`about.timeline.step` is 1"),
        ("timeline", {"scale": "day", "zone": "Nowhere"}, "malformed.*Nowhere"),
        ("firsts", [1], "do not match the . series"),
        ("firsts", [1, 2**63 - 1], "out of range"),
        ("covariates", [[7] * 9] * 3, "unknown category code"),
        ("covariate_bounds", [0, 3, 9], "does not match the counts"),
        ("about", "[]", r"`about` is \[\]"),
    ],
    ids=str,
)
def test_from_arrays_rejects_corrupt_entry(entry, replacement, message):
    arrays = to_arrays(COUNTS)
    if entry in arrays:
        arrays[entry] = np.array(replacement)
    else:
        metadata = json.loads(str(arrays["about"]))
        metadata[entry] = (
            metadata[entry] | replacement if isinstance(replacement, dict) else replacement
        )
        arrays["about"] = np.array(json.dumps(metadata))
    with pytest.raises(ValueError, match=message):
        from_arrays(arrays)
