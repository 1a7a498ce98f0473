"""Compares the object tracker's output with model-labelled boxes. bench/objects.py uses it."""

import math
import time
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field

import cv2
import numpy as np
from scipy.optimize import linear_sum_assignment

from shiftwatch.features.boxes import compute_area, compute_intersections, get_slices
from shiftwatch.features.object_tracker import ObjectTracker
from shiftwatch.features.optical_flow import FlowEstimator
from shiftwatch.video.files import VideoFile
from shiftwatch_models.data.detections import select_labels

HEIGHT_RANGES = {"1/25 to 1/12": 1 / 25, "1/12 to 1/5": 1 / 12, "over 1/5": 1 / 5}
MIN_MATCH_IOU, MIN_LINK_IOU, MAX_LINK_INTERVAL_S = 0.3, 0.4, 0.45
# A labelled object is moving if its box differs by this many grey levels from a second earlier.
MIN_CHANGE_LEVELS = 10
WARM_UP_S = 2.0


@dataclass
class Scores:
    counts: Counter = field(default_factory=Counter)
    confusion: Counter = field(default_factory=Counter)
    """Track count by (labelled class, predicted class)."""
    busy_ms: list = field(default_factory=list)
    still_ms: list = field(default_factory=list)


def match_boxes(first, second, min_iou):
    """Maps indices of `first` to indices of `second`, one to one."""
    overlaps = compute_intersections(first, second)
    areas = np.add.outer(*([compute_area(box) for box in boxes] for boxes in (first, second)))
    ious = overlaps / (areas - overlaps)
    pairs = zip(*linear_sum_assignment(ious, maximize=True), strict=True)
    return {int(row): int(column) for row, column in pairs if ious[row, column] >= min_iou}


class VideoScorer:
    def __init__(self, scores):
        self._scores = scores
        self._labelled_classes, self._predicted_classes = defaultdict(Counter), defaultdict(Counter)
        self._support = defaultdict(list)
        self._previous = (-math.inf, [], {})

    def score_frame(self, time_s, tracks, detections, change):
        """`change` is the absolute difference from the luma image of a second earlier."""
        labels = [label for label in select_labels(detections) if label[0] != "other"]
        boxes, track_boxes = [box for _, box in labels], [track.box for track in tracks]
        pairs = match_boxes(boxes, track_boxes, MIN_MATCH_IOU)
        matches = {index: tracks[track_index] for index, track_index in pairs.items()}
        for index, track in matches.items():
            if track.class_confidence:
                self._labelled_classes[track.track_id][labels[index][0]] += 1
                self._predicted_classes[track.track_id][track.object_class] += 1
        # Any detection supports a track: the detector is often unsure of small objects.
        overlaps = compute_intersections(track_boxes, detections[:, :4])
        areas = np.array([compute_area(box) for box in detections[:, :4]])
        for track, row in zip(tracks, overlaps, strict=True):
            area = compute_area(track.box)
            self._support[track.track_id].append(row[areas < 8 * area].sum() > 0.1 * area)
        if time_s >= WARM_UP_S:
            self._count_recall(boxes, track_boxes, matches, change)
        self._count_switches(time_s, boxes, matches)

    def finish_video(self):
        counts = self._scores.counts
        counts["checked tracks"] += len(self._support)
        counts["false tracks"] += sum(not any(support) for support in self._support.values())
        for track_id, labelled in self._labelled_classes.items():
            predicted = self._predicted_classes[track_id]
            self._scores.confusion[
                max(labelled, key=labelled.get), max(predicted, key=predicted.get)
            ] += 1

    def _count_recall(self, boxes, track_boxes, matches, change):
        overlaps = compute_intersections(boxes, track_boxes)
        for index, box in enumerate(boxes):
            names = [name for name, limit in HEIGHT_RANGES.items() if box.bottom - box.top >= limit]
            region = change[get_slices(np.multiply(box, change.shape[::-1] * 2))]
            if names and region.size and region.mean() >= MIN_CHANGE_LEVELS:
                is_covered = overlaps[index].max(initial=0) >= 0.5 * compute_area(box)
                self._scores.counts["labelled", names[-1]] += 1
                self._scores.counts["matched", names[-1]] += index in matches
                self._scores.counts["covered", names[-1]] += bool(index in matches or is_covered)

    def _count_switches(self, time_s, boxes, matches):
        """Links labelled boxes between frames by overlap, and compares their tracks' ids."""
        previous_s, previous_boxes, previous_matches = self._previous
        self._previous = time_s, boxes, matches
        if time_s - previous_s > MAX_LINK_INTERVAL_S:
            return
        for before, after in match_boxes(previous_boxes, boxes, MIN_LINK_IOU).items():
            if before in previous_matches and after in matches:
                self._scores.counts["linked s"] += time_s - previous_s
                has_switched = previous_matches[before].track_id != matches[after].track_id
                self._scores.counts["switches"] += has_switched


def score_video(path, detections, backend, scores):
    """Adds one video to `scores`. `detections` is the result of `label_video`."""
    tracker, estimator, scorer = ObjectTracker((), backend), FlowEstimator(), VideoScorer(scores)
    recent_luma = deque(maxlen=10)
    with VideoFile(path) as video:
        scores.counts["minutes"] += video.duration_s / 60
        for frame in video.read_frames():
            flow = estimator.estimate_flow(frame.luma, frame.time_s)
            started_s = time.thread_time()
            tracks = tracker.update_tracks(frame, flow)
            elapsed_ms = 1000 * (time.thread_time() - started_s)
            if tracks or not flow.any():
                (scores.busy_ms if tracks else scores.still_ms).append(elapsed_ms)
            recent_luma.append(frame.luma)
            if frame.index in detections:
                change = cv2.absdiff(frame.luma, recent_luma[0])
                scorer.score_frame(frame.time_s, tracks, detections[frame.index], change)
    scorer.finish_video()
    tracker.close()
