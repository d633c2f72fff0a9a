"""Pushes saved cases through a probe. As a program, it takes the exported one, on any Python from 3.8 on."""

import gc
import json
import sys
from pathlib import Path

import numpy as np

from tests.deepstream import fake_pyds
from tests.deepstream.stand_in import Frame, Object, infer


def replay(kind, folder):
    """Each frame's objects and the last error, or else the refusal."""
    case = json.loads((folder / "case.json").read_text())
    try:
        probe = kind(folder / "infer.txt", **case["options"])
    except ValueError as error:
        return {"refusal": str(error)}
    pictures = infer(dict(np.load(folder / "outputs.npz")), 3, input_size=tuple(case["size"]))

    def push(some):
        frames = [Frame([], [Object((11, 20, 301, 90), [x])]) if case["crops"] else Frame([x]) for x in some]
        return fake_pyds.push(probe, [*frames, Frame()])

    frames, held = push(pictures), []
    for _ in range(2 * case["endures"]):
        for turn in range(300):
            push(pictures[: 1 + turn % len(pictures)])
        gc.collect()
        sys._clear_type_cache()
        held.append(sys.getallocatedblocks())
    objects = [[[x.label, x.class_id, x.score, *x.box] for x in frame.added] for frame in frames]
    stats, done = probe.stats(), [frame.infer_done for frame in frames]
    return {"objects": objects, "done": done, "error": stats.last_error, "report": str(stats), "held": held}


if __name__ == "__main__":
    sys.modules.update(pyds=fake_pyds, camloom=None, numba=None, torch=None)
    from camloom_probe import Probe

    results = {folder.name: replay(Probe, folder) for folder in Path(sys.argv[1]).iterdir()}
    print(json.dumps({"python": sys.version_info[:2], **results}))
