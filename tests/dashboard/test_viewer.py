"""The viewer and the cine put things where they are, on the side that their marks say."""

from base64 import b64decode
from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from isowatch.pictures.fusion import PLANES
from isowatch_services.core.tables import AuditEvent, StoredObject
from tests.support.nodes import rows
from tests.support.review_rows import BEAD_MM, Patient, give_projections, give_scans

WIDTH_MM = 200


@pytest.fixture
def backend():
    return "sqlite"


@pytest.fixture
def fraction_id(node):
    return Patient(node, "P1").fraction()


def grey_of(text):
    return np.asarray(Image.open(BytesIO(b64decode(text))), int)


def bright_spot(text):
    """(across, down) from 0 to 1."""
    grey = grey_of(text)
    return ((np.argwhere(grey > 128).mean(axis=0) + 0.5) / grey.shape)[::-1]


def cut(viewer, plane="axial", **changes):
    centre_mm = np.where(np.arange(3) == PLANES[plane].axis, BEAD_MM, 0)
    query = dict(zip(("x_mm", "y_mm", "z_mm"), centre_mm, strict=True))
    query |= {"plane": plane, "width_mm": WIDTH_MM, "window": "markers", "match": "found"}
    return viewer.get("/fractions/1/scans/0/slice", query_string=query | changes)


def test_scan_plan_and_target_lie_towards_the_marks_of_their_sides(node, visitor, fraction_id):
    give_scans(node, fraction_id, "P1")
    viewer = visitor("viewer")
    towards_mm = {"L": 30, "R": -30, "A": 20, "P": -20, "S": 10, "I": -10}

    for name, plane in PLANES.items():
        answer = cut(viewer, name).json
        ((ring,),) = answer["outlines"]
        centre = (np.min(ring, axis=0) + np.max(ring, axis=0)) / 2
        _, right, _, bottom = plane.marks
        for spot in (bright_spot(answer["plan"]), bright_spot(answer["scan"]), centre):
            spot_mm = (spot - 0.5) * WIDTH_MM
            assert spot_mm == pytest.approx([towards_mm[right], towards_mm[bottom]], abs=1.2)
        assert np.ptp(ring, axis=0) * WIDTH_MM == pytest.approx([30, 30], abs=2.5)


def test_the_applied_match_moves_the_scan_and_not_the_plan(node, visitor, fraction_id):
    give_scans(node, fraction_id, "P1")

    answer = cut(visitor("viewer"), match="applied").json

    apart_mm = (bright_spot(answer["scan"]) - bright_spot(answer["plan"])) * WIDTH_MM
    assert apart_mm == pytest.approx([12, 0], abs=0.5)


def test_an_uncalibrated_scan_is_shown_as_bright_as_the_plan(node, visitor, fraction_id):
    give_scans(node, fraction_id, "P1", offset_hu=400)
    viewer = visitor("viewer")

    answer = cut(viewer, window="soft_tissue").json

    scan, plan = (grey_of(answer[layer])[300, 200] for layer in ("scan", "plan"))
    assert 50 < plan == pytest.approx(scan, abs=2)
    assert "moved by +400 HU" in viewer.get("/fractions/1/scans/0").text


def test_without_a_match_nothing_is_laid_over_the_scan(node, visitor, fraction_id):
    give_scans(node, fraction_id, "P1", match=None, found=None)
    viewer = visitor("viewer")

    scene, answer = viewer.get("/fractions/1/scans/0").json, cut(viewer, match="none").json

    assert (scene["matches"], scene["has_isocentre"]) == ([], False)
    assert "shown alone" in scene["notes"][0]
    assert (answer["plan"], answer["outlines"]) == (None, [])
    assert cut(viewer, match="applied").status_code == 422


@pytest.mark.parametrize(
    ("lost", "words"),
    [(0, "The CBCT is no longer kept"), (1, "The CBCT is shown alone"), (2, "cannot be drawn")],
)
def test_what_is_no_longer_kept_is_named(node, visitor, fraction_id, lost, words):
    series_id = give_scans(node, fraction_id, "P1")[lost]
    for stored in rows(node, StoredObject, StoredObject.series_id == series_id):
        node.store.path(stored.digest).unlink()

    assert words in visitor("viewer").get("/fractions/1/scans/0").text


def test_a_slice_that_makes_no_sense_is_refused(node, visitor, fraction_id):
    viewer = visitor("viewer")

    assert cut(viewer).status_code == 404
    for wrong in ({"x_mm": "nan"}, {"width_mm": 0}, {"window": "wide"}):
        assert cut(viewer, **wrong).status_code == 422


@pytest.mark.parametrize(("position", "last_marks"), [("HFS", "APSI"), ("FFS", "PASI")])
def test_a_dome_is_drawn_on_its_own_frame_head_up(node, visitor, fraction_id, position, last_marks):
    series_id, result_id = give_projections(node, fraction_id, "P1", position)
    viewer = visitor("viewer")

    first, last = (viewer.get(f"/scans/{series_id}/frame?index={n}").json for n in (0, 4))

    assert ("".join(first["marks"]), "".join(last["marks"])) == ("RLSI", last_marks)
    for frame in (first, last):
        assert frame["domes"][0]["apex"] == pytest.approx(bright_spot(frame["image"]), abs=0.01)
    trace = np.asarray(Image.open(BytesIO(viewer.get(f"/results/{result_id}/trace.png").data)))
    plot = trace[len(trace) // 8 :]  # below the legend
    drawn = np.flatnonzero(((plot[..., 0] > 240) & (plot[..., 2] < 90)).any(axis=0))
    ends = drawn[[0, -1]] / trace.shape[1]
    assert ends == pytest.approx([first["along_trace"], last["along_trace"]], abs=0.01)
    assert viewer.get(f"/scans/{series_id}/frame?index=5").status_code == 422


def test_scans_that_were_read_ahead_are_in_the_trail_only_once_shown(node, visitor, fraction_id):
    give_scans(node, fraction_id, "P1")
    viewer, is_viewed = visitor("viewer"), AuditEvent.action == "images viewed"

    ahead = viewer.get("/fractions/1/scans/0/ahead")
    assert (ahead.status_code, ahead.data, rows(node, AuditEvent, is_viewed)) == (204, b"", [])

    for stored in rows(node, StoredObject):
        node.store.path(stored.digest).unlink()
    assert cut(viewer).status_code == 200
    assert len(rows(node, AuditEvent, is_viewed)) == 1
