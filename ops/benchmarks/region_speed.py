"""From a loaded CBCT to its label: isowatch against the published pipeline.

    python -m ops.benchmarks.region_speed

Both run on one thread and under ONNX Runtime, in turns, and are timed in processor seconds. The
DenseNets have random weights, which take as long as trained ones. `node_speed` times the same
analysis from the command line and through the node.
"""

import resource
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from isowatch.geometry.anatomy import Region
from isowatch.geometry.volume import Volume
from isowatch.learning.paper_region import SLICE_SHAPE, coronal_slices
from isowatch.models import StoredModel, open_model, shipped_model_path
from isowatch.region.labeller import RegionLabeller

ROUNDS = 7
SCANS = {  # geometry, region, and voxel size where it is not the machine's
    "half fan": ("varian_half_fan", Region.THORAX_ABDOMEN, None),
    "head": ("varian_head", Region.HEAD_NECK, None),
    "coarse": ("varian_half_fan", Region.PELVIS, 3.0),
}


def simulated_volume(name: str) -> Volume:
    from isowatch.simulate.cbct import simulate_cbct
    from isowatch.simulate.phantom import make_patient

    rng = np.random.default_rng(1)
    geometry, region, voxel_mm = SCANS[name]
    return simulate_cbct(
        make_patient(rng), rng, geometry=geometry, region=region, voxel_mm=voxel_mm
    ).volume


def export_densenets(folder: Path) -> None:
    from isowatch.learning import paper_region_models as paper
    from isowatch.learning.training import export_onnx

    for name, size in {"published": paper.PUBLISHED, "narrow": paper.NARROW}.items():
        example = np.zeros((1, *SLICE_SHAPE, 1), np.float32)
        export_onnx(paper.build_densenet(size), folder / f"{name}.onnx", example)


def paper_pipeline(folder: Path, name: str) -> Callable[[Volume], object]:
    session = StoredModel(folder, {}, "").onnx_session(f"{name}.onnx")
    input_name = session.get_inputs()[0].name
    return lambda volume: session.run(None, {input_name: coronal_slices(volume)[..., None]})


def median_seconds(
    pipelines: dict[str, Callable[[Volume], object]], volume: Volume
) -> dict[str, float]:
    seconds: dict[str, list[float]] = {name: [] for name in pipelines}
    for _ in range(ROUNDS):
        for name, pipeline in pipelines.items():
            start = time.process_time()
            pipeline(volume)
            seconds[name].append(time.process_time() - start)
    return {name: statistics.median(times) for name, times in seconds.items()}


def main() -> None:
    # Another process simulates and exports, so that this one's memory is a serving process's.
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(1) as other:
        other.submit(export_densenets, Path(scratch)).result()
        volumes = dict(zip(SCANS, other.map(simulated_volume, SCANS), strict=True))
        labeller = RegionLabeller(open_model(shipped_model_path("region"), "region"))
        for scan, volume in volumes.items():
            print(f"{scan} {volume.hu.shape}: {labeller.label(volume).region}")
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
        print(f"Peak memory, with all volumes loaded: {peak_mb:.0f} MB (target: under 500)")
        pipelines = {
            "isowatch": labeller.label,
            "paper, published DenseNet": paper_pipeline(Path(scratch), "published"),
            "paper, narrow DenseNet": paper_pipeline(Path(scratch), "narrow"),
        }
    for scan, volume in volumes.items():
        with threadpool_limits(1):
            seconds = median_seconds(pipelines, volume)
        print(f"\n{scan} (target: the published pipeline takes 4 times as long)")
        for name, taken in seconds.items():
            print(f"  {name:28}{1000 * taken:6.0f} ms {taken / seconds['isowatch']:6.1f} times")


if __name__ == "__main__":
    main()
