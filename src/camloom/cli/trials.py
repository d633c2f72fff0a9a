"""`camloom soak` and `camloom bench`. Both take `run`'s arguments."""

from pathlib import Path
from typing import Annotated, Any

import typer

from camloom.cli.options import option, with_settings
from camloom.cli.run import config_among, settings_of
from camloom.files import check_writable

_PANEL = "Simulated cameras"
Sources = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[SOURCE...]", help="A video for the cameras to show, or one pipeline.yaml.", show_default=False
    ),
]
Fps = Annotated[float | None, option(_PANEL, "X", "Their frames a second (the video's).")]


def _trial(sources: list[str] | None, settings: dict[str, Any], fps: float | None) -> Any:
    from camloom.diagnose.trial import Trial

    config = config_among(sources or [])
    return Trial(config, settings_of(settings) | {"cameras": None if config else sources}, fps)


@with_settings()
def soak(
    sources: Sources = None,
    cameras: Annotated[int | None, option(_PANEL, "N", "How many (as many as there are sources, or 8).")] = None,
    fps: Fps = None,
    faults: Annotated[bool, option(_PANEL, None, "Inject faults (on).", "--faults/--no-faults")] = True,
    report: Annotated[Path, option(_PANEL, "FILE", "The report, which is replaced (soak.html).")] = Path("soak.html"),
    **settings: Any,
) -> None:
    """Run a pipeline on simulated cameras that fail, for 10 minutes, and judge its trends. A fault gives status 1."""
    check_writable(report, f'the report cannot be saved as "{report}"')
    if report.suffix.lower() not in (".html", ".htm"):
        raise typer.BadParameter(f'--report is "{report}"; its name must end in .html')
    from camloom.cli.terminal import Terminal
    from camloom.diagnose import soak as soaking

    with Terminal() as terminal:
        result = soaking.soak(_trial(sources, settings, fps), cameras, faults, report, terminal.watch)
    print(f"{result}\nreport: {report}")
    raise typer.Exit(0 if result.ok else 1)


@with_settings()
def bench(sources: Sources = None, fps: Fps = None, **settings: Any) -> None:
    """Find how many cameras this machine holds with a model and a video, and which stage limits it."""
    from camloom.cli.terminal import Terminal
    from camloom.diagnose import bench as benching

    with Terminal():
        result = benching.bench(_trial(sources, settings, fps))
    print(result)
