"""Validation of the settings of an analysis."""

import pickle
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytest

from poisson_hmm.io.schema_validation import validate_json
from poisson_hmm.limits import InputError
from poisson_hmm.report.settings import parse_options


def test_parse_options_splits_settings_into_fields():
    prior = {"stay": 9, "2": {"initial": [1, 0]}}
    settings = {"states": "1-3", "reruns": np.int64(5), "prior": prior, "sampling": {"draws": 20}}
    options = parse_options(settings)
    assert (options.states, options.reruns, options.sampling) == ((1, 2, 3), 5, {"draws": 20})
    assert (options.shared_prior, options.full_priors) == ({"stay": 9}, {2: {"initial": [1, 0]}})
    assert options.model["family"] == "poisson"
    assert list(settings["prior"]) == ["stay", "2"]
    assert pickle.loads(pickle.dumps(options)) == options


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model": {}}, "`settings` has the unknown key 'model'; expected 'states', 'horizon'"),
        ({"states": "3-1"}, "states are '3-1'"),
        ({"details": "true"}, "`settings.details` is 'true'"),
        ({"reruns": "100"}, "reruns is '100'"),
        ({"trend": "yes"}, "trend.* is 'yes'"),
        ({"prior": 3}, "`prior` is 3; expected a table"),
        ({"prior": {"scale": 1}}, "`prior` has the unknown key 'scale'"),
        ({"prior": {"13": {}}}, "number of states is 13"),
        ({"prior": {"2": 1}}, "`prior.2` is 1; expected a table"),
        ({"prior": {"2": {"stay": 1}}}, "`prior.2` has the unknown key 'stay'"),
        ({"sampling": {"start": None}}, "`sampling` has the unknown key 'start'"),
        ({"sampling": {"chains": True}}, "chains is True"),
    ],
    ids=str,
)
def test_parse_options_names_invalid_setting(settings, message):
    with pytest.raises(InputError, match=message):
        parse_options(settings)


def test_validate_json_does_not_require_cached_properties():
    @dataclass(frozen=True)
    class Record:
        size: int

        def __post_init__(self):
            assert self.area > 0

        @cached_property
        def area(self):
            return self.size**2

    assert validate_json('{"size": 3}', Record, "record") == Record(3)
