import numpy as np
import pytest

from isowatch.errors import InputError
from isowatch.geometry.anatomy import Anatomy, Landmarks, Region
from isowatch.geometry.volume import Volume
from isowatch.simulate.cbct import ScanSource, simulate_cbct

LIMIT_MM = 200


@pytest.fixture(scope="module")
def source():
    """A cylinder of water with a dense ball on its axis at L2/L3."""
    z, y, x = np.ogrid[0:400:4, -120:121:4, -120:121:4]
    hu = np.where(np.hypot(x, y) + 0 * z < 100, 0, -1000).astype(np.int16)
    hu[x**2 + y**2 + (z - LIMIT_MM) ** 2 < 15**2] = 20_000
    volume = Volume(hu, (4, 4, 4), (-120, -120, 0))
    return ScanSource.prepare(Anatomy(volume, Landmarks(l2_l3_mm=LIMIT_MM)))


def scan_of(source, seed=0, **options):
    options = {"geometry": "varian_half_fan", "isocentre_mm": (0, 0, 230), "voxel_mm": 4} | options
    return simulate_cbct(source, np.random.default_rng(seed), **options)


@pytest.mark.parametrize("seed", range(6))
def test_the_limit_moves_with_the_anatomy_when_the_body_is_reshaped(source, seed):
    scan = scan_of(source, seed, clean=True)

    ball_z_mm = scan.volume.z_mm[np.nonzero(scan.volume.hu > 6000)[0]].mean()
    assert [span.region for span in scan.spans] == [Region.PELVIS, Region.THORAX_ABDOMEN]
    assert scan.spans[0].to_z_mm == pytest.approx(ball_z_mm, abs=3)


def test_a_scan_has_the_machine_s_matrix_and_round_field(source):
    volume = scan_of(source, geometry="varian_head", voxel_mm=None).volume

    assert volume.hu.shape == (88, 512, 512)
    assert volume.z_mm.mean() == pytest.approx(230)
    assert (volume.hu[:, np.hypot(volume.x_mm, volume.y_mm[:, None]) > 132] == -1000).all()


def test_a_seed_fixes_the_scan(source):
    first, again, other = (scan_of(source, seed).volume.hu for seed in (1, 1, 2))

    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@pytest.mark.parametrize(("position", "side"), [("HFS", 1), ("FFP", -1)])
def test_the_couch_is_on_the_side_that_the_patient_lies_on(source, position, side):
    volume = scan_of(source, patient_position=position, vary_body=False, clean=True).volume

    beyond_skin = volume.y_mm * side > 115
    assert volume.hu[:, beyond_skin].max() > -800
    assert volume.hu[:, beyond_skin[::-1]].max() == -1000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"isocentre_mm": (3000, 0, 200)}, "misses the body"),
        ({"isocentre_mm": (0, 0, 900)}, "misses the body"),
        ({"isocentre_mm": None, "region": Region.HEAD_NECK}, "no head_neck"),
        ({"geometry": "siemens"}, "Choose from varian_head"),
        ({"patient_position": "HFDL"}, "must be one of"),
    ],
)
def test_an_impossible_scan_is_refused(source, options, message):
    with pytest.raises(InputError, match=message):
        scan_of(source, **options)
