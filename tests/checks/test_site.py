import pytest

from isowatch.checks.images import ImageMeasurement, SiteFacts, judge_site
from isowatch.checks.measurement import Place
from isowatch.checks.protocol_defaults import default_protocol
from isowatch.checks.site_words import declared_regions, declared_side
from isowatch.geometry.anatomy import Region

HEAD, CHEST, PELVIS, LIMB = Region


def registered(from_midline_mm=70, width_mm=340):
    place = Place(from_midline_mm, width_mm, from_midline_mm)
    return ImageMeasurement(likeness=0.9, shared_bone_ml=300, target_seen=True, place=place)


def in_chest(**facts):
    return SiteFacts(**{"scan_regions": (CHEST,), "planned_region": CHEST} | facts)


@pytest.mark.parametrize(
    ("label", "side"),
    [
        ("Lt Breast", "left"),
        ("L_Lung SBRT", "left"),
        ("LeftFemur", "left"),
        ("BREAST_R", "right"),
        ("RT LUNG", "right"),
        ("RUL 54/3", "right"),
        ("Prostate RT", None),
        ("L3 spine", None),
        ("L Spine", None),
        ("Lung R1", None),
        ("Left and right neck", None),
        ("Bilat lung, left first", None),
        ("Cleft", None),
    ],
)
def test_sides_in_labels(label, side):
    assert declared_side(label) == side


@pytest.mark.parametrize(
    ("label", "regions"),
    [
        ("PROSTATE_78", {PELVIS}),
        ("H&N 70Gy", {HEAD, CHEST}),
        ("WholeBrain", {HEAD}),
        ("Pancreas head", {HEAD, CHEST, PELVIS}),
        ("Plan1 delivered", set()),
    ],
)
def test_sites_in_labels(label, regions):
    assert declared_regions(label) == regions


@pytest.mark.parametrize(
    ("facts", "finding"),
    [
        ({"declared": "Prostate"}, "declared_site"),
        ({"declared": "Right lung"}, "wrong_side"),
        ({"projection_class": "pelvis"}, "projections"),
        ({"imaging_protocol": "Head"}, "imaging_protocol"),
    ],
)
def test_each_disagreement_is_flagged_though_the_scan_registers(facts, finding):
    assert judge_site(registered(), in_chest(**facts)).findings == (finding,)


def test_what_is_usual_passes():
    facts = in_chest(declared="Lt adrenal", projection_class="abdomen", imaging_protocol="Pelvis")

    assert judge_site(registered(), facts).verdict == "pass"


def test_a_label_that_differs_is_a_flag_unless_the_scan_registers_at_the_target():
    facts = in_chest(scan_regions=(PELVIS,))

    assert judge_site(None, facts).findings == ("wrong_site",)
    assert judge_site(registered(), facts).verdict == "pass"
    assert judge_site(registered(), facts).notes


def test_a_phantom_is_flagged_even_on_its_own_ct():
    assert judge_site(registered(), SiteFacts(scan_is_phantom=True)).findings == ("phantom",)


def test_a_lone_limb_has_no_midline_to_tell_its_side_by():
    facts = SiteFacts((LIMB,), planned_region=LIMB, declared="Right thigh")
    judgement = judge_site(registered(from_midline_mm=40, width_mm=170), facts)

    assert judgement.verdict == "pass"
    assert judgement.notes == ("The plan's side, right, could not be verified.",)


def test_nothing_known_is_not_checked():
    assert judge_site(None, SiteFacts(scan_regions=(CHEST,))).verdict == "not_checked"


@pytest.mark.parametrize(
    ("region", "gy", "more", "name"),
    [
        (CHEST, 18, {"label": "T8 spine"}, "stereotactic, bone"),
        (CHEST, 10, {"label": "Liver"}, "stereotactic, soft tissue"),
        (HEAD, 2, {"has_markers": True}, "conventional, bone"),
        (PELVIS, 3, {"has_markers": True}, "conventional, markers"),
        (None, None, {}, "conventional, soft tissue"),
    ],
)
def test_default_protocols(region, gy, more, name):
    assert default_protocol(region, gy, **more).name == name
