"""Saving and loading fits, and exporting them to ArviZ."""

import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from examples import LAMB
from numpy.testing import assert_allclose, assert_array_equal

import phmm_helpers as ph
from poisson_hmm.data.columns import Names
from poisson_hmm.model.calendars import Dates, DaysOfMonth, EasterDays, PublicHoliday
from poisson_hmm.model.events import Event
from poisson_hmm.model.sampler_options import SamplerSettings

pytestmark = pytest.mark.filterwarnings("ignore::phmm_helpers.ConvergenceWarning")

# Written by the release that introduced each format, like the files users hold. Never regenerate.
FORMAT_1_PATH, FORMAT_2_PATH, FORMAT_3_PATH = (
    Path(__file__).parent / "fixtures" / f"fit-v{n}.npz" for n in (1, 2, 3)
)


@pytest.fixture
def fit():
    return ph.load_fit(FORMAT_1_PATH)


def test_load_fit_reads_format_1(fit):
    counts = fit.counts
    assert_array_equal(counts.values, [0, 1, np.nan, 9, 12, np.nan, 2, 14, 7, 1])
    assert_array_equal(counts.exposure, [1, 1, 1, 1.5, 2, 2, 1, 2, 1, 0.5])
    assert list(counts.series) == ["north"] * 7 + ["süd"] * 3
    assert list(counts.index.strftime("%Y-%m-%d")[[0, 6, 7]]) == [
        "2024-02-19",
        "2024-04-01",
        "2024-03-04",
    ]
    assert (counts.names.count, counts.names.series) == ("visits", "site")
    assert_array_equal(fit.prior.gamma_shape, [1, 2])
    assert_array_equal(fit.prior.gamma_rate, [1, 0.25])
    assert_array_equal(fit.prior.concentration, [[4, 1], [2, 3]])
    assert_array_equal(fit.prior.initial, [0.75, 0.25])
    assert fit.settings == SamplerSettings("blocked", True, 100, 1, 5)
    assert fit.rates.shape == (2, 20, 2)
    assert_allclose(fit.rates.mean(axis=(0, 1)), [0.969495457, 6.045974422])
    assert_allclose(fit.transition[1, -1, :, 0], [0.7106553335, 0.3395919539])
    assert fit.spec.is_plain and not (fit.prior.follows_data or fit.spikes)
    assert fit.decode().tolist() == [0, 0, 0, 1, 1, 1, 0, 1, 1, 1]
    assert str(ph.forecast(fit, 1).table.time[0].date()) == "2024-04-08"


def test_load_fit_reads_format_2():
    fit = ph.load_fit(FORMAT_2_PATH)
    assert fit.name == (
        "2-state HMM with negative binomial counts, a trend, a cycle of period 12, rain, sky, "
        "a step at 2023-01 and series levels"
    )
    assert (len(fit.counts), np.nansum(fit.counts.values), fit.spikes) == (80, 1294, {10: 9999})
    assert tuple(vars(fit.settings).values())[:6] == ("summed-out", False, 25, 1, 0, None)
    assert fit.prior.follows_data
    assert_allclose(fit.rates.mean(axis=(0, 1)), [0.44850609, 10.95590422])
    assert_allclose(fit.transition[1, -1, :, 0], [0.28361807, 0.08993312])
    assert fit.ordered.extra_noise.mean() == pytest.approx(0.36220705)
    ratios = [2.222761, 1.107497, 1.19156, 1.24035, 0.72998, 1.556831, 1.183169, 0.845188]
    assert_allclose(fit.effects().ratio, ratios, atol=1e-6)
    assert fit.expected()["count"][10] == 9999
    forecast = ph.forecast(fit, 4)
    assert str(forecast.table.time[0].date()) == "2024-01-01"
    assert_allclose(forecast.state_probabilities[:2, 0], [0.067227, 0.085421], atol=1e-6)


def test_load_fit_reads_format_3():
    fit = ph.load_fit(FORMAT_3_PATH)
    assert fit.spec.baseline.events == (Event(12, 13, "north", scale=3), Event(35, scale=0.8))
    assert fit.spec.baseline.dates == (PublicHoliday("NL", "Christmas Day"),)
    assert (fit.spec.kind, fit.spikes, fit.counts.values[12]) == ("changes", {12: 255}, 255)
    assert fit.rates.mean() == pytest.approx(75.644549)
    assert_allclose(fit.change_points().ratio, [3.473662] * 2, atol=1e-6)
    assert_allclose(fit.effects().ratio[:2], [0.396773, 1.798225], atol=1e-6)
    assert_allclose(fit.expected().usual[[0, 49, 167]], [83.58, 135.96, 120.56], rtol=0.02)
    assert_allclose(ph.forecast(fit, 1).mean, [460.5, 140.3], rtol=0.02)


def test_save_and_load_round_trip(fit, tmp_path):
    for original in (
        fit,
        ph.load_fit(FORMAT_2_PATH),
        ph.load_fit(FORMAT_3_PATH),
        ph.fit(LAMB, 3, ph.Prior.paper(3), "single-site", draws=30),
    ):
        original.save(tmp_path / "new directory" / "fit")
        loaded = ph.load_fit(tmp_path / "new directory" / "fit")
        assert asdict(loaded.spec) == asdict(original.spec)
        for field in "settings", "spikes":
            assert getattr(loaded, field) == getattr(original, field)
        pd.testing.assert_frame_equal(loaded.counts.to_frame(), original.counts.to_frame())
        for field in "prior", "as_sampled":
            np.testing.assert_equal(vars(getattr(loaded, field)), vars(getattr(original, field)))


@pytest.mark.parametrize("saved_path", [FORMAT_1_PATH, FORMAT_2_PATH], ids=["1", "2"])
def test_load_fit_rejects_or_tolerates_corrupt_bytes(saved_path, tmp_path):
    fit, content, path = ph.load_fit(saved_path), saved_path.read_bytes(), tmp_path / "fit.npz"
    for end in range(0, len(content), 211):
        path.write_bytes(content[:end])
        with pytest.raises(ph.InputError, match="damaged"):
            ph.load_fit(path)
    for offset in range(0, len(content), len(content) // 150):
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 0xFF]) + content[offset + 1 :])
        try:
            loaded = ph.load_fit(path)
        except ph.InputError:
            continue
        assert loaded.counts.checksum == fit.counts.checksum
        assert (loaded.spec, loaded.spikes) == (fit.spec, fit.spikes)
        np.testing.assert_equal(vars(loaded.as_sampled), vars(fit.as_sampled))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"poisson_hmm_format": np.array(4)}, "has format 4.*Upgrade"),
        ({"rates": np.ones((2, 20, 3))}, "wrong shape"),
        ({"rates": np.full((2, 20, 2), np.nan)}, "outside its support"),
        ({"counts/values": np.full(10, -999.0)}, "damaged"),
        ({"counts/bounds": np.array([0, 7, 99])}, "damaged"),
        ({"settings": np.array({"seed": 0})}, "damaged"),  # stored as a pickle
    ],
)
def test_load_fit_rejects_invalid_format_1_entry(change, message, tmp_path):
    with np.load(FORMAT_1_PATH) as archive:
        assert set(change) <= set(archive)
        np.savez(tmp_path / "fit.npz", **dict(archive) | change)
    with pytest.raises(ph.InputError, match=message):
        ph.load_fit(tmp_path / "fit.npz")


def make_replacer(old, new):
    return lambda text: np.array(str(text).replace(old, new, 1))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("form", make_replacer('"n_states": 2', '"n_states": 3')),
        ("form", make_replacer("negative-binomial", "zero-inflated")),
        ("form", make_replacer("markov", "spiral")),
        ("form", make_replacer('"trend": true', '"trend": false')),
        ("form", make_replacer('"period": 12.0', '"period": 0')),
        ("form", make_replacer('"centre": 0.0', '"centre": NaN')),
        ("form", make_replacer('"tick": 32', '"tick": 1e400')),
        ("form", make_replacer('"rain"', '"snow"')),
        ("form", make_replacer('"fog"', '"mist"')),
        ("form", make_replacer('"south"', '"east"')),
        ("form", make_replacer('"month"', '"position"')),
        ("spikes", make_replacer("[[", "[[99")),
        ("spikes", make_replacer("9999", "-1")),
        ("settings", make_replacer('"thin": 1', '"thin": 0')),
        ("draws/extra_noise", np.negative),
        ("draws/transition", np.square),
        ("draws/series_levels", np.abs),
        ("draws/coefficients", lambda draws: draws[:, :-1]),
        ("prior/initial", np.square),
        ("counts/values", np.negative),
        ("counts/covariates", lambda table: table + 5),
    ],
)
def test_load_fit_rejects_invalid_format_2_entry(name, change, tmp_path):
    with np.load(FORMAT_2_PATH) as archive:
        np.savez(tmp_path / "fit.npz", **dict(archive) | {name: change(archive[name])})
    with pytest.raises(ph.InputError, match="damaged"):
        ph.load_fit(tmp_path / "fit.npz")


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("form", '"span": 44', '"span": "44"', "`form.baseline.span` is '44'"),
        ("form", '"span": 44,', "", "`form.baseline.span` is missing"),
        ("form", ', "given": true', "", "`form.baseline.cycles.0.given` is missing"),
        ("form", '"span"', '"colour": 1, "span"', "`form.baseline.colour` is 1, but there is no"),
        ("form", '"span"', '"dates": [{"first": 0, "last": 101}], "span"', "first` is 0"),
        ("form", '"span"', '"held": {"values": [], "errors": [], "spread": 1}, "span"', "2 series"),
        ("settings", '"thin": 1', '"thin": true', "`settings.thin` is True"),
        ("spikes", "9999.0", "0.5", r"`spikes.0.1` is 0\.5"),
    ],
)
def test_load_fit_names_invalid_json_field(name, old, new, message, tmp_path):
    with np.load(FORMAT_2_PATH) as archive:
        entry = make_replacer(old, new)(archive[name])
        np.savez(tmp_path / "fit.npz", **dict(archive) | {name: entry})
    with pytest.raises(ph.InputError, match=message):
        ph.load_fit(tmp_path / "fit.npz")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"chain": "structural"', '"chain": "drift"'),
        ('"family": "poisson"', '"family": "zero-inflated"'),
        ('"has_drift": true', '"has_drift": false'),
        ('"has_count_noise": true', '"has_count_noise": false'),
        ('"theta": [', '"theta": [0.0, '),
        ("-2.1430314216333", "NaN"),
        ('"coefficients": [', '"coefficients": [0.0, '),
        (", 2.0]", ", 0.0]"),
        ('"start": 12', '"start": -5'),
        ('"start": 35', '"start": 84'),
        ('"stop": 13', '"stop": 12'),
        ('"stop": 13', '"stop": 0'),
        ('"stop": 13', '"stop": 1000'),
        ('"series": "north"', '"series": "east"'),
        ('"weekdays": []', '"weekdays": [7]'),
        ('"scale": 3.0', '"scale": 0.0'),
        ('"is_growth": false', '"is_growth": 2'),
        ('"span": 84', '"span": 40'),
        ('"country": "NL"', '"country": "XX"'),
    ],
)
def test_load_fit_rejects_invalid_format_3_spec(old, new, tmp_path):
    with np.load(FORMAT_3_PATH) as archive:
        assert old in str(archive["form"])
        form = make_replacer(old, new)(archive["form"])
        np.savez(tmp_path / "fit.npz", **dict(archive) | {"form": form})
    with pytest.raises(ph.InputError, match="damaged"):
        ph.load_fit(tmp_path / "fit.npz")


@pytest.mark.parametrize("name", ["level_sd", "persistence", "season_sd"])
def test_load_fit_rejects_negative_variance_parameter(name, tmp_path):
    with np.load(FORMAT_3_PATH) as archive:
        entry = {f"draws/{name}": -archive[f"draws/{name}"]}
        np.savez(tmp_path / "fit.npz", **dict(archive) | entry)
    with pytest.raises(ph.InputError, match=f"`draws/{name}` has values outside its support"):
        ph.load_fit(tmp_path / "fit.npz")


def test_load_fit_restores_each_special_day_type(tmp_path):
    fit = ph.load_fit(FORMAT_2_PATH)
    dates = Dates(1122, 1128, 3), EasterDays(-2, 1), DaysOfMonth(-3, -1)
    # Three special-day columns replace the trend and the cycle, so the draws keep their shape.
    spec = fit.spec.replace_baseline_fields(trend=False, cycles=(), dates=dates)
    ph.Fit(fit.counts, spec, fit.prior, fit.settings, fit.as_sampled, {}).save(tmp_path / "fit.npz")
    assert ph.load_fit(tmp_path / "fit.npz").spec == spec


def test_load_fit_accepts_undecodable_source_name(tmp_path):
    counts = ph.Counts([1, 4, 2], names=Names(source="s\udcfcd.csv"))
    ph.fit(counts, 1, draws=5).save(tmp_path / "fit.npz")
    assert ph.load_fit(tmp_path / "fit.npz").counts.names.source == "s?d.csv"


def test_library_import_does_not_load_pydantic():
    script = "import sys, phmm_helpers; assert 'pydantic' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_non_fit_files_are_neither_loaded_nor_overwritten(fit, tmp_path):
    (tmp_path / "counts.csv").write_text("1\n2\n")
    np.savez(tmp_path / "other.npz", x=[1])
    for path in list(tmp_path.iterdir()):
        original_bytes = path.read_bytes()
        with pytest.raises(ph.InputError, match="not a saved fit"):
            ph.load_fit(path)
        with pytest.raises(ph.InputError, match="not a saved fit"):
            fit.save(path)
        assert path.read_bytes() == original_bytes
    with pytest.raises(ph.InputError, match="not a saved fit"):
        fit.save(tmp_path)
    with pytest.raises(ph.InputError, match="no file"):
        ph.load_fit(tmp_path / "absent.npz")


def test_interrupted_save_preserves_existing_file(fit, tmp_path, monkeypatch):
    def interrupt_save(file, **arrays):
        Path(file).write_bytes(b"PK")
        raise KeyboardInterrupt

    path = tmp_path / "fit.npz"
    fit.save(path)
    original_bytes = path.read_bytes()
    monkeypatch.setattr(np, "savez", interrupt_save)
    with pytest.raises(KeyboardInterrupt):
        fit.save(path)
    assert path.read_bytes() == original_bytes
    assert list(tmp_path.iterdir()) == [path]


def test_to_arviz_exports_draws_and_counts(fit):
    arviz = pytest.importorskip("arviz")
    data = fit.to_arviz()
    assert data.posterior["transition"].dims == ("chain", "draw", "from_state", "to_state")
    assert_array_equal(data.posterior["rates"].sel(state=2), fit.rates[..., 1])
    assert_array_equal(data.observed_data["counts"], fit.counts.values)
    assert_allclose(arviz.ess(data)["rates"], fit.summary().ess_bulk[:2])
