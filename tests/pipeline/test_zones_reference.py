"""Zones and lines against a slow reference in exact arithmetic, on random walks, however they are batched."""

import math
from collections import Counter
from fractions import Fraction
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from camloom.pipeline.model.catalogue import Catalogue
from camloom.pipeline.zones import Zones
from camloom.video.source import Region, Source
from tests.pipeline.test_zones import LABELS, Seen, update

SIDE, LOWEST, MEMORY_S = 40, 0.5, 1.0
NUDGE = Fraction(math.sqrt(2)) / 10**5, Fraction(math.pi) / 10**5  # an anchor on an edge is below it, or to its right


def meeting(p, q, a, b):
    """1 if the step from p to q passes from the left of the segment a-b to its right, -1 for the other way, or 0."""
    step, edge, apart = ((v[0] - u[0], v[1] - u[1]) for u, v in ((p, q), (a, b), (p, a)))
    if not (determinant := step[0] * edge[1] - step[1] * edge[0]):
        return 0
    along_step = (apart[0] * edge[1] - apart[1] * edge[0]) / determinant
    along_edge = (apart[0] * step[1] - apart[1] * step[0]) / determinant
    return (1 if determinant < 0 else -1) if 0 < along_step < 1 and 0 < along_edge < 1 else 0


def distance(point, a, b):
    p, a, b = (complex(*each) for each in (point, a, b))
    turned = (p - a) / (b - a) if a != b else -1
    return abs(turned.imag) * abs(b - a) if 0 < turned.real < 1 else min(abs(p - a), abs(p - b))


def sightings(region, track_id, pictures):
    """The track's (picture, time, anchor, margin, class) from its first reported score, and where it ends."""
    path = []
    for at, (time_s, objects) in enumerate(pictures):
        for seen in (each for each in objects if each.track_id == track_id):
            anchor = seen.x, seen.y - (seen.height / 2 if region.anchor == "center" else 0)
            anchor = [Fraction(min(max(x, 2), SIDE - 2)) + nudge for x, nudge in zip(anchor, NUDGE, strict=True)]
            if path or seen.score >= LOWEST:
                path.append((at, time_s, anchor, region.margin * seen.height, seen.class_id))
    return path, next((at for at, (time_s, _) in enumerate(pictures) if path and time_s - path[-1][1] > MEMORY_S), None)


def takes(region, class_id):
    return not region.classes or LABELS[class_id] in region.classes


def visits(zones, track_id, pictures):
    """Zones go by one class, which stands while the track is in one that chose it."""
    ways = {zone: sightings(zone, track_id, pictures) for zone in zones}
    (first, end), stays = ways[zones[0]], {}
    are_rivals = len({zone.classes for zone in zones} - {()}) > 1
    for step in range(len(first)):
        if not any(zone.classes for zone in stays):
            class_id = first[step][-1]
        for zone, (path, _) in ways.items():
            if not takes(zone, class_id) or (are_rivals and zone.classes and step < 2):
                continue
            at, time_s, anchor, margin, _ = path[step]
            edges = list(pairwise([(int(x), int(y)) for x, y in (*zone.points, zone.points[0])]))
            if sum(meeting(anchor, (-1000, anchor[1]), *edge) for edge in edges) % 2:
                if zone not in stays:
                    yield zone.name, track_id, at, "enter", class_id, None, None
                stays.setdefault(zone, []).append(time_s)
            elif zone in stays and min(distance(anchor, *edge) for edge in edges) >= margin:
                times_s = stays.pop(zone)
                yield zone.name, track_id, at, "leave", class_id, None, times_s[-1] - times_s[0]
    for zone, times_s in stays.items() if end is not None else ():
        yield zone.name, track_id, end, "leave", class_id, None, times_s[-1] - times_s[0]


def crossings(line, path, end):
    edges = list(pairwise((int(x), int(y)) for x, y in line.points))
    clear = [i for i, (_, _, point, margin, _) in enumerate(path) if all(distance(point, *e) >= margin for e in edges)]
    stops = [(i, path[i][0]) for i in clear] + ([(len(path) - 1, end)] if clear and end is not None else [])
    for (start, _), (stop, at) in pairwise([(0, None), *stops]):
        total = sum(meeting(p[2], q[2], *edge) for p, q in pairwise(path[start : stop + 1]) for edge in edges)
        if total and takes(line, path[stop][-1]):
            yield at, "cross", path[stop][-1], "in" if total > 0 else "out", None


def expected(source, pictures):
    events = Counter()
    for track_id in {seen.track_id for _, objects in pictures for seen in objects} - {0}:
        events.update(visits(source.zones, track_id, pictures))
        for line in source.lines:
            events.update((line.name, track_id, *x) for x in crossings(line, *sightings(line, track_id, pictures)))
    return events


def regions(kind, least):
    # On a coarse grid, so that anchors often fall on edges and corners, and steps along edges.
    points = st.lists(st.tuples(*[st.sampled_from([0, 10, 20, 30, 40])] * 2), min_size=least, max_size=6)
    options = st.tuples(
        points.filter(lambda each: len(set(each)) >= least).map(tuple),
        st.sampled_from([(), (), ("person",), ("car", "bus")]),
        st.sampled_from(["bottom", "center"]),
        st.sampled_from([0, 0.13, 0.37]),
    )
    lists = st.lists(options, min_size=1, max_size=2)
    return lists.map(lambda rows: tuple(Region(f"{kind}{at}", *row) for at, row in enumerate(rows)))


@st.composite
def cameras(draw):
    source = Source("url", (), "", zones=draw(regions("zone", 3)), lines=draw(regions("line", 2)))
    random, pictures, time_s = draw(st.randoms(use_true_random=True)), [], 0.0
    unused, last_s, places = random.sample(range(1, 200), 199), {}, {}
    for _ in range(draw(st.integers(1, 30))):
        time_s += random.choice([0.125, 0.25, 0.25, 1.0])
        last_s = {track_id: seen_s for track_id, seen_s in last_s.items() if time_s - seen_s <= MEMORY_S}
        objects = []
        for track_id in [0, *last_s, *[unused.pop() for _ in range(len(last_s) < 4)]]:
            if random.random() < 0.8:
                x, y = places.get(track_id) or (random.randrange(0, 41, 5), random.randrange(0, 41, 5))
                reach = random.choice([1, 5, 5, 10])
                x, y = places[track_id] = [min(max(each + reach * random.randint(-2, 2), 0), SIDE) for each in (x, y)]
                score, class_id = random.choice([0.1, LOWEST, 0.9]), random.choice([0, 0, 1, 2])
                objects.append(Seen(track_id, x, y, random.choice([10, 20]), class_id, score))
                last_s |= {track_id: time_s} if track_id else {}
        pictures.append((time_s, random.sample(objects, len(objects))))
    return source, pictures


def run(given_cameras, order, batch):
    zones = Zones(Catalogue.of(LABELS), MEMORY_S, LOWEST, 8)
    states = [zones.new_camera(source) for source, _ in given_cameras]
    queues = [iter(pictures) for _, pictures in given_cameras]
    pictures = [(states[camera], *next(queues[camera]), (SIDE, SIDE)) for camera in order]
    frames = [frame for at in range(0, len(order), batch) for frame in update(zones, pictures[at : at + batch])]
    return [[x for x, camera in zip(frames, order, strict=True) if camera == each] for each in range(len(states))]


@settings(max_examples=120, deadline=None)
@given(st.lists(cameras(), min_size=1, max_size=3), st.randoms(use_true_random=True), st.integers(2, 40))
def test_events_match_the_reference_and_counts_match_the_events(given_cameras, random, batch):
    order = [camera for camera, (_, pictures) in enumerate(given_cameras) for _ in pictures]
    results = run(given_cameras, random.sample(order, len(order)), batch)
    assert results == run(given_cameras, order, 1)
    for (source, pictures), frames in zip(given_cameras, results, strict=True):
        events = [(at, event) for at, frame in enumerate(frames) for event in frame.events]
        got = Counter((x.name, x.track_id, at, x.type, x.class_id, x.direction, x.dwell_s) for at, x in events)
        assert got == expected(source, pictures)
        so_far = Counter()
        for frame in frames:
            so_far.update((event.name, event.direction or event.type) for event in frame.events)
            for zone in source.zones:
                entered, left = so_far[zone.name, "enter"], so_far[zone.name, "leave"]
                assert frame.counts[zone.name] == {"inside": entered - left, "entered": entered, "left": left}
                assert entered >= left
            for line in source.lines:
                assert frame.counts[line.name] == {way: so_far[line.name, way] for way in ("in", "out")}
