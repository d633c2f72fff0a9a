"""`camloom doctor`."""

import runpy
from pathlib import Path


def doctor() -> None:
    """Show what is installed, what is missing, and the command that adds it. A broken base gives status 1."""
    # By its path, because importing the diagnose package loads NumPy, which may be what is broken.
    runpy.run_path(str(Path(__file__).parents[1] / "diagnose" / "doctor.py"), run_name="__main__")
