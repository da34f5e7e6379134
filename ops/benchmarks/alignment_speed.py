"""The image checks of one fraction, against SimpleITK's registration as it is usually set up.

    python -m ops.benchmarks.alignment_speed

A 512×512×88 CBCT and a 512×512×147 planning CT of the procedural phantom, with an online match
that is one vertebra off; then the same at 3 mm. Registrations run on one thread and are timed in
processor seconds. `day_speed` times fractions through the node.
"""

import statistics
import tempfile
import time
from collections.abc import Callable
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from threadpoolctl import threadpool_limits

from isowatch.checks.images import Reference, measure_images
from isowatch.checks.protocol_defaults import default_protocol
from isowatch.geometry.anatomy import Region
from isowatch.geometry.rigid import Matrix, apart_mm, carry, invert, rigid
from isowatch.geometry.volume import AIR_HU, Volume
from isowatch.pipeline.offline import Analysed, analyse_paths
from isowatch.simulate import rt_objects
from isowatch.simulate.dicom_series import ct_series
from isowatch.simulate.fraction_images import Body, Day, simulate_plan, simulate_scan
from isowatch.simulate.phantom import make_patient
from tests.support.programs import ISOWATCH, run

ROUNDS = 3
REGION = Region.THORAX_ABDOMEN
LEVELS_MM = (-60, -30, 0, 30, 60)


def on_a_scanners_grid(volume: Volume) -> Volume:
    middle_mm = (volume.x_mm.mean(), volume.y_mm.mean())
    image = sitk.Resample(
        volume.to_image(),
        size=[512, 512, 147],
        outputOrigin=(middle_mm[0] - 256, middle_mm[1] - 256, volume.origin_mm[2]),
        outputSpacing=(1.0, 1.0, 3.0),
        outputDirection=np.eye(3).ravel().tolist(),
        defaultPixelValue=AIR_HU,
    )
    return Volume.from_image(image)


def with_simpleitk(reference: Reference, scan: Volume, starts: list[Matrix]) -> Matrix:
    """Mutual information on a pyramid, in a box round the target, from each start."""
    fixed = sitk.Cast(sitk.BinShrink(reference.volume.to_image(), [2, 2, 1]), sitk.sitkFloat32)
    moving = sitk.Cast(sitk.BinShrink(scan.to_image(), [2, 2, 1]), sitk.sitkFloat32)
    low, high = (fixed.TransformPhysicalPointToIndex(reference.centre_mm + mm) for mm in (-70, 70))
    fixed = fixed[tuple(slice(max(a, 0), b) for a, b in zip(low, high, strict=True))]
    fits = []
    for start in map(invert, starts):
        centre_mm = reference.centre_mm
        transform = sitk.Euler3DTransform(centre_mm.tolist())
        transform.SetMatrix(start[:3, :3].ravel().tolist(), 1e-6)
        transform.SetTranslation((carry(start, centre_mm) - centre_mm).tolist())
        method = sitk.ImageRegistrationMethod()
        method.SetMetricAsMattesMutualInformation(32)
        method.SetMetricSamplingStrategy(method.RANDOM)
        method.SetMetricSamplingPercentagePerLevel([0.1, 0.02], seed=1)
        method.SetMetricUseFixedImageGradientFilter(False)
        method.SetMetricUseMovingImageGradientFilter(False)
        method.SetOptimizerAsRegularStepGradientDescent(2.0, 0.05, 100)
        method.SetOptimizerScalesFromPhysicalShift()
        method.SetShrinkFactorsPerLevel([2, 1])
        method.SetSmoothingSigmasPerLevel([2, 0])
        method.SetInitialTransform(transform)
        method.Execute(fixed, moving)
        to_scan = np.eye(4)
        to_scan[:3, :3] = np.reshape(transform.GetMatrix(), (3, 3))
        to_scan[:3, 3] = transform.TransformPoint((0.0, 0.0, 0.0))
        fits.append((method.GetMetricValue(), invert(to_scan)))
    return min(fits, key=lambda fit: fit[0])[1]


def write_fraction(folder: Path, reference: Reference, scan: Volume, match: Matrix) -> None:
    at = datetime(2026, 6, 1, 9)
    patient = rt_objects.SimulatedPatient("SPEED", "Speed^Test", at.date(), "1.2.3", at)
    person: dict[str, Any] = {"patient_id": patient.patient_id, "patient_name": patient.name}
    ct = ct_series(reference.volume, acquired_at=at - timedelta(7), scanner="planning_ct", **person)
    cbct = ct_series(scan, acquired_at=at, **person)
    rois = {(target.name, "PTV"): target.contours_mm for target in reference.targets}
    structures = rt_objects.structure_set(patient, ct[0], rois, at - timedelta(6))
    plan = rt_objects.plan(
        patient,
        structures,
        [rt_objects.BeamDesign(1, reference.isocentre_mm, 300)],
        label="Spine",
        machine="LINAC1",
        fractions=5,
        dose_per_fraction_gy=4,
        at=at - timedelta(5),
    )
    online = rt_objects.registration(patient, cbct[0], ct[0], match, at + timedelta(minutes=3))
    for number, dataset in enumerate([*ct, *cbct, structures, plan, online]):
        dataset.save_as(folder / f"{number}.dcm", enforce_file_format=True)


def from_files(reference: Reference, scan: Volume, match: Matrix) -> None:
    """Reading, region labels, all eight checks, pictures and reports."""
    for _ in range(2):  # the first loads the libraries; new files keep the second from any cache
        with tempfile.TemporaryDirectory() as folder:
            write_fraction(Path(folder), reference, scan, match)
            start_s = time.process_time()
            results = [a.result for a in analyse_paths([folder]) if isinstance(a, Analysed)]
            took_s = time.process_time() - start_s
    assert next(r for r in results if r.get("check") == "alignment")["verdict"] == "flag"
    print(f"  All checks from the files: {took_s:.1f} s (aim 5)")
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as out:
        write_fraction(Path(folder), reference, scan, match)
        start_s = time.perf_counter()
        run(*ISOWATCH, "analyze", folder, "--out", out)
        print(f"  isowatch analyze, cold: {time.perf_counter() - start_s:.1f} s of wall time")


def registrations(reference: Reference, scan: Volume, match: Matrix, true_match: Matrix) -> None:
    protocol = default_protocol(REGION, 4, label="Spine")
    along = [rigid((0, 0, z_mm)) @ match for z_mm in LEVELS_MM]
    ways: dict[str, Callable[[], Any]] = {
        "isowatch": lambda: measure_images(reference, scan, match, protocol).found,
        "SimpleITK from the online match": lambda: with_simpleitk(reference, scan, [match]),
        "SimpleITK from five levels": lambda: with_simpleitk(reference, scan, along),
    }
    times_s: dict[str, list[float]] = {name: [] for name in ways}
    errors_mm = {}
    for _ in range(ROUNDS):
        for name, register in ways.items():
            start_s = time.process_time()
            found = np.array(register())
            times_s[name].append(time.process_time() - start_s)
            errors_mm[name] = apart_mm(invert(found), invert(true_match), reference.centre_mm)
    ours_s = statistics.median(times_s["isowatch"])
    for name, rounds_s in times_s.items():
        took_s = statistics.median(rounds_s)
        print(
            f"  {name}: {took_s:.2f} s, {took_s / ours_s:.1f} times isowatch's;"
            f" {errors_mm[name]:.1f} mm from the truth"
        )


def main() -> None:
    rng = np.random.default_rng(3)
    plan = simulate_plan(Body(make_patient(rng)), rng, region=REGION, on_spine=True)
    planned = plan.reference
    fine = Reference(on_a_scanners_grid(planned.volume), planned.isocentre_mm, planned.targets)
    for reference, voxel_mm in ((fine, None), (planned, 3.0)):
        taken = simulate_scan(plan, rng, Day((4, -3, 6), (1, -1.5, 1)), voxel_mm=voxel_mm)
        match = rigid((0, 0, 26)) @ taken.match
        print(f"A scan of {taken.volume.hu.shape} against a CT of {reference.volume.hu.shape}")
        registrations(reference, taken.volume, match, taken.match)
        from_files(reference, taken.volume, match)


if __name__ == "__main__":
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    with threadpool_limits(1):
        main()
