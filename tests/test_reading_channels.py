"""Channels, which are several counts a step, and incomplete last counts."""

import pickle

import numpy as np
import pandas as pd
import pytest
from files import capture_error_message, make_dates, read_content
from numpy.testing import assert_array_equal

from poisson_hmm.data.counts import Counts, coerce_to_counts
from poisson_hmm.io import read_counts
from poisson_hmm.io.counts_format import from_arrays, to_arrays
from poisson_hmm.limits import InputError

NAN = np.nan
SITES = """day,site,a,b,population
2,North,3,,10
1,North,1,2,10
4,North,5,0,10
1,South,,,20
2,South,7,1,20
"""


def test_channels_combine_with_series_exposure_and_gaps():
    counts = read_content(SITES, count="a,b")
    expected = [[1, 2], [3, NAN], [NAN, NAN], [5, 0], [NAN, NAN], [7, 1]]
    for copy in (counts, from_arrays(to_arrays(counts)), pickle.loads(pickle.dumps(counts))):
        assert (copy.channels, copy.labels) == (("a", "b"), ("North", "South"))
        assert_array_equal(copy.channel_values, expected)
        assert_array_equal(copy.values, [3, 3, NAN, 5, NAN, 8])
        assert copy.channel_values.flags.c_contiguous
    assert_array_equal(counts.select_series(1), expected[4:])
    assert_array_equal(counts.truncate_before(1), [expected[0], expected[4]])
    assert_array_equal(counts.select_channel(1), np.array(expected)[:, 1])
    assert list(counts.to_frame()) == ["site", "day", "a", "b", "population"]
    swapped = counts.with_values(counts.channel_values[:, ::-1])
    assert swapped.channels == counts.channels
    assert swapped.checksum != counts.checksum
    assert counts.with_values(counts.values).n_channels == 1


def test_arrays_and_frames_give_channels():
    frame = pd.DataFrame({"a": [1, 2, 3], "b": [4, None, 6]}, make_dates(3))
    for counts in (coerce_to_counts(frame), read_counts(frame, ["a", "b"])):
        assert counts.channels == ("a", "b")
        assert counts.time.equals(frame.index)
        assert_array_equal(counts, frame)
    assert Counts([[1, None], [2, 3]]).channels == ("1", "2")
    assert np.shape(Counts(np.ones((3, 1)))) == (3,)
    assert Counts(frame[["b"]]).channels == ("b",)


def test_invalid_channels_are_rejected():
    with pytest.raises(InputError, match=r'"year" does not look like one.*read_counts'):
        Counts(pd.DataFrame({"year": [2001, 2002], "cases": [4, 6]}))
    with pytest.raises(InputError, match=r'Position 2: the count is -1.*channel "2"'):
        Counts(np.array([[1, 2], [3, -1]]))


def test_each_channel_is_aggregated_separately():
    counts = read_content("t,a,b\n1,1,5\n2,2,\n3,3,1\n4,0,1\n", count=["a", "b"], per=2)
    assert_array_equal(counts, [[3, NAN], [3, 2]])


def test_incomplete_counts_become_lower_bounds():
    counts = read_content(SITES, count="a", incomplete=1)
    for copy in (counts.select_series(0), from_arrays(to_arrays(counts)).select_series(0)):
        assert_array_equal(copy.values, [1, 3, NAN, NAN])
        assert_array_equal(copy.lower_bounds, [NAN, NAN, NAN, 5])
    assert dict(from_arrays(to_arrays(counts)).reading)["incomplete"] is not True
    assert_array_equal(Counts([4, 5, 2, None], incomplete=2).lower_bounds, [NAN, 5, 2, NAN])
    assert Counts([4, 5], incomplete=0).lower_bounds is None
    assert "--incomplete 4 leaves no" in capture_error_message(SITES, count="a", incomplete=4)
