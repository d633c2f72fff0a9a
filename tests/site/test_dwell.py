"""One alert for each stay. The camera gives 10 frames/s, and a track ends after one second unseen."""

from tests.pipeline.test_zones import Camera, Seen

ROOM = {"room": {"points": [(100, 100), (500, 100), (500, 400), (100, 400)], "dwell": 8}}
HERE, THERE, OUTSIDE = (200, 300), (420, 300), (580, 300)


def stand(camera, seconds, *people):
    for _ in range(round(10 * seconds)):
        camera.show(*(Seen(track_id, *place) for track_id, place in people))
    return camera


def alerts(camera):
    events = ((index, x) for index, frame in enumerate(camera.frames) for x in frame.events if x.type == "dwell")
    return [(index / 10, x.track_id, round(x.dwell_s, 1)) for index, x in events]


def test_a_stay_alerts_once_when_it_passes_the_time():
    assert alerts(stand(Camera(ROOM), 7.9, (1, HERE))) == []
    assert alerts(stand(Camera(ROOM), 30, (1, HERE), (2, THERE), (3, OUTSIDE))) == [(8, 1, 8), (8, 2, 8)]


def test_a_stay_goes_on_under_a_new_id_and_behind_something():
    camera = stand(Camera(ROOM), 3, (1, HERE))
    stand(camera, 2, (2, HERE))  # while the first track still lives
    stand(stand(camera, 2.5), 10, (3, HERE))
    stand(stand(camera, 3), 20, (4, HERE))
    assert alerts(camera) == [(8, 3, 8)]


def test_one_who_steps_out_for_a_moment_goes_on_and_one_who_comes_back_later_starts_anew():
    camera = stand(stand(stand(Camera(ROOM), 9, (1, HERE)), 0.5, (1, OUTSIDE)), 9, (1, HERE))
    stand(stand(camera, 2.5, (1, OUTSIDE)), 9, (1, HERE))
    assert alerts(camera) == [(8, 1, 8), (29, 1, 8)]


def test_the_next_one_has_a_stay_of_their_own():
    elsewhere = stand(stand(Camera(ROOM), 9, (1, HERE)), 9, (2, THERE))
    later = stand(stand(stand(Camera(ROOM), 9, (1, HERE)), 5), 9, (2, HERE))
    walked_in = stand(stand(Camera(ROOM), 9, (1, HERE), (2, OUTSIDE)), 9, (2, HERE))
    beside = stand(stand(Camera(ROOM), 9, (1, HERE)), 9, (1, HERE), (2, HERE))
    assert [alerts(x)[1:] for x in (elsewhere, later, walked_in, beside)] == [[(x, 2, 8)] for x in (17, 22, 17, 17)]
