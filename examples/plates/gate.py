"""The sink of plates.yaml: a line for each vehicle that passes a gate."""

import camloom


def report(frames: list[camloom.Frame]) -> None:
    for frame in frames:
        for event in frame.events:
            print(frame.camera, frame.frame, event.name, event.direction, event.text or "unread", sep="\t")
