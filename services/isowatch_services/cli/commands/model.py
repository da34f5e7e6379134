from pathlib import Path

import click

from isowatch_services.cli.options import EXISTING_PATH, config_option, json_option, print_json

KINDS = ("region", "projection", "diaphragm", "compton", "pgt")

kind_argument = click.argument("kind", type=click.Choice(KINDS))
machine_option = click.option(
    "--machine", default="", help="For this machine or detector alone.  [default: for all]"
)


@click.group("model")
def command() -> None:
    """List, activate and roll back the node's models."""


@command.command("list")
@config_option
@json_option
def list_models(config_path: Path | None, as_json: bool) -> None:
    """Show the models that ship and those that were activated."""
    from isowatch_services.core.models import describe_models
    from isowatch_services.core.node import Node, node_exists
    from isowatch_services.core.settings import load_settings

    settings = load_settings(config_path)
    models = describe_models(Node(settings) if node_exists(settings) else None, KINDS)
    if as_json:
        print_json({"models": models})
        return
    for model in models:
        scope = f" on {model['machine']}" if model["machine"] else ""
        origin = f"activated {model['activated_at'][:10]}" if model["activated_at"] else "shipped"
        click.echo(
            f"{model['kind']:10} {model['version']}  {model['state'] + scope:12}"
            f"  {model['name']} ({origin})"
        )


@command.command()
@kind_argument
@click.argument("path", type=EXISTING_PATH)
@machine_option
@config_option
def activate(kind: str, path: Path, machine: str, config_path: Path | None) -> None:
    """Use a model from the next analysis on.

    It is copied into the node.
    """
    from isowatch.models import open_model
    from isowatch.pipeline.execution import load_analysis
    from isowatch_services.core import models
    from isowatch_services.core.node import open_existing_node
    from isowatch_services.core.trail import audit

    model = open_model(path, kind)
    load_analysis(kind, model)  # a model that cannot run must not reach the workers
    node = open_existing_node(config_path)
    models.activate(node, model, machine, audit.operator())
    click.echo(f"The node in {node.settings.data_dir} now uses {model.name} ({model.version}).")


@command.command()
@kind_argument
@machine_option
@config_option
def rollback(kind: str, machine: str, config_path: Path | None) -> None:
    """Undo the latest activation."""
    from isowatch_services.core import models
    from isowatch_services.core.node import open_existing_node
    from isowatch_services.core.trail import audit

    model = models.roll_back(open_existing_node(config_path), kind, machine, audit.operator())
    click.echo(f"The node now uses {f'{model.name} ({model.version})' if model else 'none'}.")
