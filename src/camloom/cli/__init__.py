"""The `camloom` command. Commands import the library when they run, so that `--help` is instant."""

import sys
from typing import Annotated, cast

import typer
from typer.core import TyperGroup

from camloom import CamloomError, __version__
from camloom.cli.check import check, doctor
from camloom.cli.deepstream import import_deepstream
from camloom.cli.evaluate import evaluate
from camloom.cli.export_probe import export_probe
from camloom.cli.layers import plugin
from camloom.cli.models import build, dynamic, inspect
from camloom.cli.run import demo, run
from camloom.cli.trials import bench, soak
from camloom.errors import without_secrets

app = typer.Typer(
    add_completion=False,
    pretty_exceptions_enable=False,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    demo,
    run,
    evaluate,
    soak,
    bench,
    inspect,
    dynamic,
    build,
    check,
    plugin,
    import_deepstream,
    export_probe,
    doctor,
):
    summary = (command.__doc__ or "").partition("\n")[0]
    app.command("eval" if command is evaluate else None, short_help=summary)(command)


@app.callback()
def _top(
    context: typer.Context, version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False
) -> None:
    """Vision models on a thousand cameras from one GPU."""
    if version or context.invoked_subcommand is None:
        print(f"camloom {__version__}" if version else context.get_help())
        raise typer.Exit


def main() -> None:
    group = cast(TyperGroup, typer.main.get_command(app))
    group.rich_markup_mode = None  # for the list of commands, whose help is twice as quick without Rich
    try:
        sys.exit(group(prog_name="camloom", standalone_mode=False))
    except CamloomError as error:
        _fail(str(error), 1)
    except (KeyboardInterrupt, typer.Abort):
        sys.exit(130)
    except Exception as error:
        if not hasattr(error, "format_message"):  # Typer keeps its usage errors' class private
            raise
        _fail(f"{error.format_message().rstrip('.')}; see --help", 2)


def _fail(message: str, status: int) -> None:
    print("camloom: error:", without_secrets(" ".join(message.splitlines())), file=sys.stderr)
    sys.exit(status)
