"""When TAR runs, and that pausing it changes no output that matters."""

from types import SimpleNamespace

import numpy as np
import pytest

from shiftwatch.cues.action_stream import NO_FIGHT, ActionCue
from shiftwatch.features.extractor import FrameFeatures
from shiftwatch.features.motion_crop import MotionCropper, build_tar_crop_input
from shiftwatch.features.optical_flow import ZERO_DIFFERENCE, ZERO_FLOW
from support.synthetic_frames import BLANK_FRAME


def create_flow(velocity_x):
    flow = ZERO_FLOW.copy()
    flow[30:60, 60:80, 0] = velocity_x
    return flow


TRAVEL, STRUGGLE = [create_flow(2)], [create_flow(-2), create_flow(2)]


def run_cue(backend, flows, classes=("normal", "fight")):
    """Returns the outputs, and the number of network steps that each frame caused."""
    stream, step_counts = backend.open_stream("tar"), []

    def step(frame):
        step_counts[-1] += 1
        return stream.step(frame)

    manifest = backend.bundle.manifest.model_copy(update={"classes": classes})
    cue = ActionCue(
        SimpleNamespace(
            bundle=SimpleNamespace(manifest=manifest),
            open_stream=lambda model: SimpleNamespace(step=step),
        )
    )
    outputs = []
    for flow in flows:
        step_counts.append(0)
        outputs += cue.compute_outputs(FrameFeatures(BLANK_FRAME, None, flow))
    step_counts.append(0)
    return np.array(outputs + cue.flush_stream()), step_counts


def run_network(backend, flows):
    """Returns each frame's probabilities without any pause, up to ten frames before the end."""
    stream, cropper, outputs = backend.open_stream("tar"), MotionCropper(), []
    for flow in flows:
        crop = cropper.crop_motion(flow, ZERO_DIFFERENCE, BLANK_FRAME.aspect_ratio)
        odds = np.exp(stream.step(build_tar_crop_input(crop)))
        outputs.append(odds / odds.sum())
    return np.array(outputs[10:])


def test_skipping_still_frames_changes_no_output_of_a_model_with_other_classes(backend):
    flows = TRAVEL * 40 + [ZERO_FLOW] * 45 + TRAVEL * 14
    outputs, step_counts = run_cue(backend, flows, ("normal", "fall"))
    assert step_counts[76:85] == [0] * 9
    # The first outputs differ, because only the cue pads the stream's start.
    np.testing.assert_allclose(outputs[29:-10], run_network(backend, flows)[29:], atol=1e-5)


def test_travel_needs_no_inference(backend):
    outputs, step_counts = run_cue(backend, TRAVEL * 80)
    assert sum(step_counts[26:]) == 0
    assert len(outputs) == 80
    assert (outputs[16:] == NO_FIGHT).all()


@pytest.mark.parametrize("travel_count", [20, 30, 41, 42, 43, 44, 80])
def test_a_struggle_after_a_pause_gets_the_outputs_of_an_unpaused_network(backend, travel_count):
    flows = TRAVEL * travel_count + STRUGGLE * 20
    outputs, _ = run_cue(backend, flows)
    assert len(outputs) == len(flows)
    expected = run_network(backend, flows)[travel_count:]
    assert expected[:, 1].min() > 0.01
    np.testing.assert_allclose(outputs[travel_count:-10], expected, atol=0.005)


def test_the_network_pauses_again_after_a_struggle(backend):
    outputs, step_counts = run_cue(backend, STRUGGLE * 20 + TRAVEL * 60)
    assert step_counts[30:50] == [1] * 20
    assert sum(step_counts[80:]) == 0
    assert len(outputs) == 100
