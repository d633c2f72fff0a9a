"""`camloom demo`."""

from pathlib import Path
from typing import Annotated

import typer


def demo(
    folder: Annotated[Path, typer.Option(metavar="DIR", help="Where the results go.")] = Path("camloom-demo"),
) -> None:
    """Render four street cameras and detect what passes them. Needs no download and no GPU."""
    from camloom.cli.session import Session

    with Session() as session:
        from camloom.demo.run import EVENTS, MOSAIC, prepare

        session.run(prepare(folder))
    print(f"events: {folder / EVENTS}\nvideo:  {folder / MOSAIC}")
