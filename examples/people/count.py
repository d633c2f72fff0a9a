"""Count the people who cross the middle of the picture, and time those in its front part.

    python examples/people/count.py SOURCE [MODEL]

Any detector with a class called person will do. people.yaml is the same without Python.
"""

import sys

import camloom

source, model = sys.argv[1], sys.argv[2] if len(sys.argv) > 2 else "yolox-nano"
lines = {"middle": {"points": [(0.5, 1), (0.5, 0)], "classes": ["person"]}}  # drawn upwards: "in" is to the right
zones = {"front": {"points": [(0, 0.7), (1, 0.7), (1, 1), (0, 1)], "classes": ["person"]}}

with camloom.Pipeline(model, cameras={"entrance": source}, lines=lines, zones=zones) as pipeline:
    for frame in pipeline:
        for event in frame.events:
            if event.type == "cross":
                print(f"frame {frame.frame}: person {event.track_id} went {event.direction}")
            elif event.type == "leave":
                print(f"frame {frame.frame}: person {event.track_id} was in front for {event.dwell_s:.1f} s")
    print(pipeline.stats()["entrance"].counts)
