"""The training loop, its checkpoints and the ONNX export, for any Keras model."""

import contextlib
import io
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
from tqdm import tqdm

from isowatch.errors import InputError
from isowatch.keys import key_of
from isowatch.models import StoredModel

DrawBatch = Callable[[np.random.Generator], tuple[Any, Any]]
CHECKPOINTS = "checkpoints"
WARM_UP_SHARE = 0.04


@dataclass(frozen=True)
class Schedule:
    steps: int
    learning_rate: float  # the peak, after a warm-up and before a cosine decay to zero
    weight_decay: float = 0.0
    seed: int = 0
    steps_per_checkpoint: int = 250


def train(
    model: keras.Model,
    loss: Any,
    draw_batch: DrawBatch,
    schedule: Schedule,
    checkpoints: Path,
    *,
    data_id: str,
    optimizer_class: Any = keras.optimizers.AdamW,
) -> None:
    """Fit the model, going on from the last checkpoint of the same run if there is one.

    `data_id` names the data and the starting weights. A run with another `data_id` or schedule
    starts afresh, so it never inherits weights that saw its validation patients.
    """
    warm_up = round(WARM_UP_SHARE * schedule.steps)
    rate = keras.optimizers.schedules.CosineDecay(
        0.0, schedule.steps - warm_up, warmup_target=schedule.learning_rate, warmup_steps=warm_up
    )
    optimizer = optimizer_class(rate, schedule.weight_decay, global_clipnorm=2.0)
    optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
    model.compile(optimizer, loss, jit_compile=False)
    optimizer.build(model.trainable_variables)

    checkpoints.mkdir(parents=True, exist_ok=True)
    checkpoint = checkpoints / f"{digest([data_id, asdict(schedule)])}.weights.h5"
    if checkpoint.exists():
        model.load_weights(checkpoint)
    done = int(optimizer.iterations.numpy())
    with tqdm(
        range(done, schedule.steps), "Training", schedule.steps, initial=done, mininterval=1
    ) as steps:
        recent = None
        for step in steps:
            # A generator for each step: a resumed run draws the batches that it would have.
            batch = draw_batch(np.random.default_rng([schedule.seed, step]))
            model.reset_metrics()
            value = float(model.train_on_batch(*batch, return_dict=True)["loss"])
            if not np.isfinite(value):
                raise InputError(f"Training diverged at step {step}.")
            recent = value if recent is None else 0.98 * recent + 0.02 * value
            steps.set_postfix(loss=f"{recent:.3f}", refresh=False)
            if (step + 1) % schedule.steps_per_checkpoint == 0 or step + 1 == schedule.steps:
                partial = checkpoints / "partial.weights.h5"
                model.save_weights(partial)
                partial.replace(checkpoint)


@contextlib.contextmanager
def fastest_precision() -> Iterator[None]:
    """Networks built inside compute in bfloat16, where the CPU does that itself."""
    flags, before = Path("/proc/cpuinfo"), keras.config.dtype_policy()
    if flags.exists() and "avx512_bf16" in flags.read_text():
        keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def export_onnx(model: keras.Model, path: Path, example: Any) -> None:
    """Write the network for ONNX Runtime, and check that both agree on the batch `example`."""
    expected = keras.tree.flatten(model(example))
    with contextlib.redirect_stdout(io.StringIO()):
        model.export(str(path), format="onnx", verbose=False)
    # The converter's optimiser can write a valid graph that computes something else.
    session = StoredModel(path.parent, {}, version="").onnx_session(path.name)
    names = [node.name for node in session.get_inputs()]
    exported = session.run(None, dict(zip(names, keras.tree.flatten(example), strict=True)))
    for found, wanted in zip(exported, expected, strict=True):
        np.testing.assert_allclose(found, wanted, 1e-2, 1e-2, err_msg=f"{path} is a wrong export.")


def digest(parts: Iterable[object]) -> str:
    """A short name for JSON values. Checkpoints on users' disks go by it."""
    return key_of(*parts)[:16]
