"""The people-counting example, run as its comments say, against the demo scene's truth."""

import ast
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

from camloom.demo import MODEL, Scene, write_clip
from tests.media import read_events
from tests.pipeline.test_zones_truth import scene_tracks, true_crossings

EXAMPLE = Path(__file__).parents[1] / "examples" / "people"


def test_the_script_and_the_config_count_the_people(tmp_path):
    scene, clip, out = Scene(0, fps=10), tmp_path / "street.mp4", tmp_path / "events.jsonl"
    write_clip(scene, clip, 200)

    def python(*arguments):
        environment = os.environ | {"CAMERA": str(clip), "CUDA_VISIBLE_DEVICES": ""}
        done = subprocess.run(
            [sys.executable, *arguments], capture_output=True, text=True, env=environment, check=False
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    *told, last = python(EXAMPLE / "count.py", clip, MODEL)
    python("-m", "camloom", "run", EXAMPLE / "people.yaml", "--model", MODEL, "--out", out)
    counts, tracks = ast.literal_eval(last), scene_tracks(scene, 200, ["person"])
    assert counts == read_events(out)[-1]["counts"]
    assert counts["middle"] == Counter(direction for _, direction in true_crossings(tracks, "x", 320))
    # People, not changes of sides: one walks along the zone's edge, and every stride takes a true box over it.
    assert abs(counts["front"]["entered"] - sum(any(y > 252 for _, _, y in track) for track in tracks)) <= 1
    assert sum("went" in line for line in told) == sum(counts["middle"].values())
    assert sum("in front" in line for line in told) == counts["front"]["left"] > 0
