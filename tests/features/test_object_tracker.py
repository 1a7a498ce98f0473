import pickle

import cv2
import numpy as np
import pytest

from shiftwatch.features import blob_tracker
from shiftwatch.features.object_tracker import ObjectTracker, compute_image_size
from shiftwatch.features.optical_flow import FlowEstimator
from shiftwatch.video.files import VideoFile
from support import nuisances
from support.tracking import (
    create_background,
    draw_person,
    generate_frames,
    list_track_ids,
    track_scene,
)

BACKGROUND = create_background()


def render_walker(time_s, stop_s=np.inf):
    """Enters on the left at 1 s, at 0.15 image widths per second."""
    return draw_person(BACKGROUND.copy(), 0.15 * (min(time_s, stop_s) - 1.3), 0.8, 0.3)


def get_centre_x(track):
    return (track.box.left + track.box.right) / 2


def test_a_walker_has_one_track_with_its_box_and_velocity():
    tracks_by_frame = track_scene(render_walker, 10)
    assert list_track_ids(tracks_by_frame) == [1]
    assert all(tracks_by_frame[22:78])
    assert tracks_by_frame[-1] == ()
    [track] = tracks_by_frame[50]
    assert get_centre_x(track) == pytest.approx(0.555, abs=0.02)
    assert (track.box.top, track.box.bottom) == pytest.approx((0.5, 0.8), abs=0.03)
    assert track.velocity == pytest.approx((0.15, 0), abs=0.03)
    assert track.relative_speed == pytest.approx(0.75, abs=0.15)
    assert track.distance == pytest.approx(0.8, abs=0.15)
    assert 2 < track.aspect_ratio < 4
    assert track.origin[0] < 0.05
    assert (track.stationary_s, track.is_observed, track.touches_border) == (0, True, False)
    assert (track.object_class, track.class_confidence, track.embedding) == ("other", 0, None)
    assert pickle.loads(pickle.dumps(track)) == track


@pytest.mark.parametrize(
    ("size", "height", "pace", "gain"),
    [
        pytest.param((640, 360), 1 / 25, 1, 1, id="small"),
        pytest.param((640, 360), 1 / 25, 1 / 3, 1, id="small and slow"),
        pytest.param((384, 256), 0.2, 1 / 3, 0.21, id="dark and slow"),
        pytest.param((384, 256), 0.08, 1, 0.21, id="dark and distant"),
        pytest.param((854, 240), 0.07, 1, 1, id="32:9"),
        pytest.param((270, 480), 1 / 25, 1, 1, id="portrait"),
    ],
)
def test_faint_walkers_are_tracked(size, height, pace, gain):
    background, rng = create_background(size), np.random.default_rng(0)
    speed = 0.8 * pace * height * size[1] / size[0]

    def render_image(time_s):
        image = background.copy()
        if time_s >= 1:
            draw_person(image, 0.3 + speed * time_s, 0.6, height)
        noise = rng.standard_normal((*image.shape[:2], 1), np.float32) * 1.5
        return np.clip(image * np.float32(gain) + noise, 0, 255).astype(np.uint8)

    tracks_by_frame = track_scene(render_image, 7)
    assert list_track_ids(tracks_by_frame) == [1]
    [track] = tracks_by_frame[-1]
    assert get_centre_x(track) == pytest.approx(0.3 + speed * 6.9, abs=0.02)


def test_a_person_who_stands_for_a_minute_at_dusk_keeps_the_track():
    def render_image(time_s):
        walked_s = min(time_s, 4) + max(time_s - 66, 0)
        return cv2.convertScaleAbs(render_walker(walked_s), alpha=1 - time_s / 150)

    tracks_by_frame = track_scene(render_image, 68)
    assert list_track_ids(tracks_by_frame) == [1]
    assert all(track.is_observed for (track,) in tracks_by_frame[30:])
    assert tracks_by_frame[650][0].stationary_s == pytest.approx(61, abs=1)
    assert tracks_by_frame[-1][0].stationary_s == 0


def test_a_stationary_object_eventually_becomes_background(monkeypatch):
    monkeypatch.setattr(blob_tracker, "MAX_STATIONARY_S", 3)
    tracks_by_frame = track_scene(lambda time_s: render_walker(time_s, stop_s=4), 10)
    assert tracks_by_frame[60]
    assert not any(tracks_by_frame[80:])


def test_people_who_cross_keep_their_identities():
    def render_image(time_s):
        return draw_person(render_walker(time_s), 1 - 0.12 * (time_s - 1.3), 0.83, 0.3, 215)

    tracks_by_frame = track_scene(render_image, 7)
    assert list_track_ids(tracks_by_frame) == [1, 2]
    before, after = (sorted(tracks_by_frame[index], key=get_centre_x) for index in (35, 65))
    assert [track.track_id for track in before] == [track.track_id for track in after[::-1]]
    assert [track.is_merged for track in tracks_by_frame[50]] == [True, True]


def test_a_track_coasts_behind_a_pillar():
    def render_image(time_s):
        image = render_walker(time_s)
        image[:, 170:215] = 200
        return image

    tracks_by_frame = track_scene(render_image, 7)
    assert list_track_ids(tracks_by_frame) == [1]
    assert not tracks_by_frame[46][0].is_observed
    assert tracks_by_frame[-1][0].is_observed


def test_a_bag_that_is_left_names_its_owner():
    def render_image(time_s):
        image = render_walker(min(time_s, 4) + max(time_s - 5, 0))
        if time_s > 4.5:
            image[186:205, 132:152] = 50
        return image

    tracks_by_frame = track_scene(render_image, 16)
    assert list_track_ids(tracks_by_frame) == [1, 2]
    [bag] = tracks_by_frame[-1]
    assert (bag.track_id, bag.parent_id) == (2, 1)
    assert bag.box == pytest.approx((132 / 384, 186 / 256, 152 / 384, 205 / 256), abs=0.015)
    assert bag.stationary_s > 9
    assert bag.distance < 0.03


def test_uncovered_background_is_not_an_object():
    tracks_by_frame = track_scene(lambda time_s: render_walker(max(time_s, 2) + 2), 9)
    assert list_track_ids(tracks_by_frame) == [1]
    assert get_centre_x(tracks_by_frame[45][0]) == pytest.approx(0.78, abs=0.03)
    assert tracks_by_frame[-1] == ()


@pytest.mark.parametrize("nuisance", [*nuisances.TRANSIENT, *nuisances.PERSISTENT])
def test_a_nuisance_is_not_an_object_and_does_not_hide_one(nuisance):
    def render_image(time_s):
        return render_walker(max(time_s - 7, 0))

    tracks_by_frame = track_scene(nuisances.overlay_nuisance(render_image, nuisance), 14)
    assert not any(tracks_by_frame[:80])
    assert any(abs(get_centre_x(track) - 0.84) < 0.05 for track in tracks_by_frame[-1])


@pytest.mark.parametrize("nuisance", [nuisances.add_snow, nuisances.add_web])
def test_clutter_is_removed_from_the_flow_and_a_walker_is_not(nuisance):
    def render_image(time_s):
        return render_walker(max(time_s - 5, 0))

    tracker, clutter, walker = ObjectTracker(), np.zeros(2), np.zeros(2)
    for frame, flow in generate_frames(nuisances.overlay_nuisance(render_image, nuisance), 8):
        tracks = tracker.update_tracks(frame, flow)
        speeds = np.linalg.norm([flow, tracker.suppress_clutter(flow)], axis=-1)
        if 1 < frame.time_s < 6:
            clutter += speeds.sum(axis=(1, 2))
        for track in tracks:
            walker += speeds[:, 50:75, int(160 * get_centre_x(track))].sum(axis=1)
    assert clutter[1] < 0.15 * clutter[0]
    assert walker[1] == walker[0] > 0


def test_flow_without_clutter_is_not_copied():
    tracker = ObjectTracker()
    for frame, flow in generate_frames(render_walker, 4):
        tracker.update_tracks(frame, flow)
        assert tracker.suppress_clutter(flow) is flow


def test_nothing_is_tracked_under_a_mask():
    tracker = ObjectTracker((((0, 0), (0.5, 0), (0.5, 1), (0, 1)),))
    tracks_by_frame = track_scene(render_walker, 7, tracker)
    assert tracks_by_frame[-1]
    assert min(track.box.left for tracks in tracks_by_frame for track in tracks) > 0.49


@pytest.mark.parametrize("cause", ["end_stream", "size", "time"])
def test_a_new_stream_ends_every_track_and_reuses_no_id(cause):
    tracker = ObjectTracker()
    assert list_track_ids(track_scene(render_walker, 4, tracker)) == [1]
    if cause == "end_stream":
        tracker.end_stream()
    size, start_s = (320, 240) if cause == "size" else (384, 256), 0 if cause == "time" else 4
    tracks_by_frame = track_scene(
        lambda time_s: cv2.resize(render_walker(time_s - start_s), size), 4, tracker, start_s
    )
    assert list_track_ids(tracks_by_frame) == [2]


@pytest.mark.parametrize("size", [(1920, 1080), (1080, 1920), (5120, 1440), (352, 288), (64, 48)])
def test_the_tracked_image_keeps_the_aspect_ratio(size):
    width, height = compute_image_size(*size)
    assert width / height == pytest.approx(size[0] / size[1], rel=0.08)
    assert height >= 176


@pytest.mark.parametrize("size", [(16, 16), (1024, 16), (16, 1024), (200, 150)])
def test_random_scenes_give_valid_tracks(size):
    rng = np.random.default_rng(size)
    rectangles = rng.uniform((0, 0, -0.5, -0.5, 0.02, 0), (1, 1, 0.5, 0.5, 0.5, 255), (8, 6))

    def render_image(time_s):
        image = create_background(size)
        for x, y, velocity_x, velocity_y, side, level in rectangles:
            corner = (np.array([x + velocity_x * time_s, y + velocity_y * time_s]) % 1.5) - 0.4
            corners = np.int32(np.array([corner, corner + side]) * size).tolist()
            cv2.rectangle(image, *corners, (level,) * 3, -1)
        return image

    for tracks in track_scene(render_image, 8):
        assert len({track.track_id for track in tracks}) == len(tracks)
        for track in tracks:
            assert 0 <= track.box.left < track.box.right <= 1
            assert 0 <= track.box.top < track.box.bottom <= 1
            assert np.isfinite([*track.velocity, track.relative_speed, track.distance]).all()


def test_the_courtyard_bag_is_the_only_object_that_stays(footage):
    tracker, estimator = ObjectTracker(), FlowEstimator()
    with VideoFile(footage / "stationary/courtyard-bag.mp4") as video:
        tracks = [
            track
            for frame in video.read_frames()
            for track in tracker.update_tracks(
                frame, estimator.estimate_flow(frame.luma, frame.time_s)
            )
        ]
    stationary = [track for track in tracks if track.stationary_s > 10]
    assert len({track.track_id for track in stationary}) == 1
    assert stationary[0].parent_id is not None
    assert get_centre_x(stationary[0]) == pytest.approx(0.66, abs=0.03)
