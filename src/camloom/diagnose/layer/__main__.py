"""The child process of a GPU check. It notes each step in a folder, so that its parent can explain a crash."""

import os
import pickle
import sys
from pathlib import Path
from typing import Any

from camloom.diagnose.layer.child import JOB, PROGRESS, REPORT
from camloom.diagnose.report import Finding, Report
from camloom.files import written_whole


def main(folder: Path) -> None:
    from camloom.diagnose.layer.gpu import Ruined, check_cuda
    from camloom.diagnose.layer.versions import check_engine
    from camloom.engine import Capability
    from camloom.engine.choice import BACKENDS, names_with

    def announce(step: Any) -> None:
        with written_whole(folder / PROGRESS) as partial:
            partial.write_text(str(step))

    cases, gpu, with_engine = pickle.loads((folder / JOB).read_bytes())
    try:
        report = check_cuda(cases, gpu, announce)
    except Ruined as error:
        report = Report("cuda", [_ruin(str(error), (folder / PROGRESS).read_text())])
    backend = BACKENDS[names_with(Capability.AUTO_ON_GPU)[0]]
    if report.ok and with_engine and backend.is_installed():
        announce("an engine")
        report.extend(check_engine(cases, backend.name, f"cuda:{gpu}", inline=False))
    elif report.ok and with_engine:
        report.notes.append(f"the cuda version was not tried in an engine, since {backend.title} is not installed")
    with written_whole(folder / REPORT) as partial:
        partial.write_bytes(pickle.dumps(report))


def _ruin(error: str, step: str) -> Finding:
    if "IllegalAddress" not in error:
        return Finding("crash", "cuda", f"it stops the GPU with {error}. Seen at {step}")
    text = "it uses an illegal address: a host pointer, a null or freed one, or an index far outside its arrays"
    return Finding("address", "cuda", f"{text}. Seen at {step}; compute-sanitizer can name the line")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
    sys.stdout.flush()
    os._exit(0)  # a ruined context would fail again in every destructor
