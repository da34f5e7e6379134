"""The entry point: finds the subcommands and turns errors into exit statuses."""

import atexit
import gc
import importlib
import os
import pkgutil
from typing import Any

import click

from isowatch import __version__
from isowatch.errors import InputError
from isowatch_services.cli import commands

TRAINING_PACKAGES = {"keras", "tensorflow", "tf2onnx", "onnx"}


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when the reader of its output has left
        except InputError as error:
            raise click.ClickException(str(error)) from error
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}." if error.filename else str(error)
            raise click.ClickException(cause) from error
        except ModuleNotFoundError as error:
            if error.name not in TRAINING_PACKAGES:
                raise
            raise click.ClickException(
                "Training needs TensorFlow: install isowatch with its `train` extra."
            ) from error


@click.group(
    cls=Commands,
    commands=[
        importlib.import_module(f"{commands.__name__}.{module.name}").command
        for module in pkgutil.iter_modules(commands.__path__)
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Start with `analyze` on an export, `demo`, or `init` and then `serve`.",
)
@click.version_option(__version__, prog_name="isowatch")
def main() -> None:
    """A second look at every radiotherapy treatment."""
    # Our matrices are small: on a busy machine BLAS's threads make a fit ten times slower.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    atexit.register(gc.freeze)  # collecting every imported module takes a fifth of a short command
