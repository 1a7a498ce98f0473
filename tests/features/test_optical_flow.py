"""Gated optical flow."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shiftwatch.features.optical_flow import FlowEstimator
from support.synthetic_frames import create_texture, render_sliding_box


@pytest.mark.parametrize("step_s", [0.05, 0.1, 0.2])
def test_speed_does_not_depend_on_the_frame_rate(step_s):
    estimator = FlowEstimator()
    estimator.estimate_flow(render_sliding_box(0), 0)
    flow = estimator.estimate_flow(render_sliding_box(step_s), step_s)
    assert np.median(flow[36:54, 18:30], axis=(0, 1)) == pytest.approx([2, 0], abs=0.25)
    assert not flow[:, 80:].any()


@given(st.integers(0, 72), st.integers(-3, 3))
def test_motion_is_found_at_any_height(top, down):
    def render_box(left, top):
        luma = np.pad(create_texture(0, (96, 160)), ((3, 3), (0, 0)))
        luma[top + 3 : top + 27, left : left + 24] = create_texture(1, (24, 24))
        return luma[3:-3]

    estimator = FlowEstimator()
    estimator.estimate_flow(render_box(60, top - down), 0)
    flow = estimator.estimate_flow(render_box(62, top), 0.1)
    inside = flow[top + 6 : top + 18, 68:80]
    assert np.median(inside, axis=(0, 1)) == pytest.approx([2, down], abs=0.5)


def test_a_shake_is_no_motion_where_only_a_strip_of_the_view_has_detail():
    view = np.full((96, 162), 120, np.uint8)
    view[36:60] = create_texture(0, (24, 162))
    estimator = FlowEstimator()
    estimator.estimate_flow(view[:, :160].copy(), 0)
    assert np.abs(estimator.estimate_flow(view[:, 2:].copy(), 0.1)).mean() < 0.01


def test_repeated_frames_do_not_double_the_speed():
    estimator = FlowEstimator()
    flows = [
        estimator.estimate_flow(render_sliding_box(index // 2 / 5), index / 10)
        for index in range(8)
    ]
    assert [np.median(item[36:54, 26:40, 0]) for item in flows[-2:]] == pytest.approx(
        [2, 2], abs=0.25
    )


@given(st.integers(0, 134))
def test_motion_is_found_in_any_column(left):
    def render_box(left):
        luma = create_texture(0, (96, 160)).copy()
        luma[30:54, left : left + 24] = create_texture(1, (24, 24))
        return luma

    estimator = FlowEstimator()
    estimator.estimate_flow(render_box(left), 0)
    flow = estimator.estimate_flow(render_box(left + 2), 0.1)
    inside = flow[36:48, left + 8 : left + 20]
    assert np.median(inside, axis=(0, 1)) == pytest.approx([2, 0], abs=0.5)


def test_an_object_that_fills_the_flow_region_is_not_camera_motion():
    def render_box(left):
        luma = create_texture(0, (96, 160)).copy()
        luma[26:66, left : left + 84] = create_texture(1, (40, 84))
        return luma

    estimator = FlowEstimator()
    estimator.estimate_flow(render_box(18), 0)
    flow = estimator.estimate_flow(render_box(20), 0.1)
    assert np.median(flow[34:58, 30:94], axis=(0, 1)) == pytest.approx([2, 0], abs=0.25)
