from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import sparse

from isowatch.pgt.areas import find_areas, mean_shift
from isowatch.pgt.data import Shifts, Spectra
from isowatch.pgt.field import measure_field
from isowatch.pgt.maps import range_map
from isowatch.pgt.matching import partners
from isowatch.simulate.pgt import Setup, scanned_field, simulate_spectra, static_field

SPOTS = scanned_field(Setup(), "a", 227, 0, side=9).spots


def shifts_of(shift_mm, own_mm=2.0, shared_mm=0.0):
    ones = np.ones(len(shift_mm))
    return Shifts(shift_mm, own_mm * ones, sparse.csr_array(shared_mm * ones[:, None]), ones)


def scanned(rng, cavity_mm, **options):
    return simulate_spectra(Setup(), scanned_field(Setup(), "a", 227, cavity_mm, **options), rng)


@pytest.mark.parametrize("cavity_mm", [10, -10])
def test_a_cavity_is_found_where_it_is(model, rng, cavity_mm):
    changed = scanned(rng, cavity_mm, centre_mm=(12, -8), inner_events=2000)

    field = measure_field(changed, model, scanned(rng, 0, inner_events=2000))

    (area,) = field.areas
    assert (area.x_mm, area.y_mm, area.diameter_mm) == pytest.approx((12, -8, 50), abs=6)
    assert area.range_shift_mm == pytest.approx(cavity_mm, abs=3 * area.uncertainty_mm)
    assert not field.doubts


def test_what_the_reference_has_too_is_no_deviation(model, rng):
    first, second = scanned(rng, 20), scanned(rng, 20)

    assert measure_field(first, model).areas
    assert not measure_field(first, model, second).areas


def test_a_patch_without_numbers_is_a_doubt_but_scattered_spots_are_not(model, rng):
    whole = scanned(rng, 0)
    central = np.hypot(whole.spots.x_mm - 17, whole.spots.y_mm) < 12

    def measured(lost):
        return measure_field(replace(whole, counts=whole.counts * ~lost[:, None]), model)

    assert measured(central).doubts == ("The spots round x 17, y 0 mm have no number.",)
    scattered = measured(whole.spots.spot % 16 == 3)
    assert not scattered.doubts
    assert "Spots without a number: 14 of 225." in scattered.summary()


def test_the_detectable_shift_is_that_of_the_worst_measured_part():
    spots = scanned_field(Setup(), "a", 227, 0, side=30).spots
    starved = np.hypot(spots.x_mm, spots.y_mm) < 32

    even, uneven = (
        find_areas(spots, shifts_of(np.zeros(900), own_mm)).detectable_mm
        for own_mm in (2.0, np.where(starved, 6.0, 2.0))
    )

    assert uneven > 2 * even


def test_unchanged_fields_alarm_at_the_stated_rate_despite_a_shared_error(rng):
    fields = rng.normal(0, 2, (150, len(SPOTS))) + rng.normal(0, 3, (150, 1))

    alarms = [bool(find_areas(SPOTS, shifts_of(mm, 2, 3), 0.2).areas) for mm in fields]

    assert np.mean(alarms) == pytest.approx(0.2, abs=0.08)


def test_a_shift_of_one_layer_or_of_the_whole_field_is_an_area(rng):
    spots = replace(SPOTS, beam_energy_mev=np.resize([150.0, 160, 170], len(SPOTS)))
    noise_mm = rng.normal(0, 2, len(spots))

    (layer,) = find_areas(spots, shifts_of(noise_mm + 5 * (spots.beam_energy_mev == 150))).areas
    (whole,) = find_areas(spots, shifts_of(noise_mm - 4)).areas

    assert (layer.energies_mev, layer.diameter_mm, len(layer.spots)) == ((150, 150), None, 27)
    assert (len(whole.spots), whole.range_shift_mm) == (81, pytest.approx(-4, abs=0.7))


def test_averaging_does_not_shrink_a_shared_error():
    assert mean_shift(shifts_of(np.full(100, 7.0), 40, 3)) == pytest.approx((7, 5))


def test_the_map_weighs_spots_by_their_counts():
    spots = static_field("a", 227, 0, spots=2).spots

    found = range_map(spots, shifts_of(np.array([0.0, 10]), np.array([1.0, 2])))

    assert found.at_spots_mm == pytest.approx([2, 2])


def test_spots_pair_by_place_when_their_numbers_differ():
    backwards = replace(SPOTS[np.arange(80)[::-1]], spot=np.arange(80))

    assert partners(SPOTS, backwards).tolist() == [*range(79, -1, -1), -1]
    assert partners(SPOTS, SPOTS[SPOTS.spot != 1])[:3].tolist() == [0, -1, 1]
    assert (partners(SPOTS, replace(SPOTS, beam_energy_mev=np.full(81, 226.0))) == -1).all()


def test_a_layer_without_numbers_is_a_doubt():
    layers = replace(SPOTS, beam_energy_mev=150.0 + 10 * (SPOTS.spot % 7))
    found = shifts_of(np.where(layers.beam_energy_mev == 210, np.nan, 0))
    spectra = Spectra(layers, np.ones((len(layers), 1)), 1)

    field = measure_field(spectra, SimpleNamespace(estimate=lambda _: found))

    assert field.doubts == ("Most spots at 210 MeV have no number.",)


def test_the_detectable_shift_allows_for_a_change_that_only_the_deepest_spots_reach():
    spots = scanned_field(Setup(), "a", 227, 0, layers=4).spots
    spots = replace(spots, beam_energy_mev=150.0 + 10 * spots.layer)

    even, starved = (
        find_areas(spots, shifts_of(np.zeros(900), own_mm)).detectable_mm
        for own_mm in (2.0, np.where(spots.layer == 3, 20.0, 2.0))
    )

    assert starved > 5 * even
