"""Model-labelled boxes: a large COCO detector's output for video frames, cached on disk."""

import logging
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
import transformers

from shiftwatch.core.arrays import Float32Array, UInt8Array
from shiftwatch.features.boxes import compute_area, compute_intersection, compute_union
from shiftwatch.features.crops import MAX_SOURCE_SIDE
from shiftwatch.features.tracks import Box, ObjectClass
from shiftwatch.video.files import VideoFile
from shiftwatch.video.sampling import Scaler, fit_size

log = logging.getLogger(__name__)

DETECTOR = "facebook/detr-resnet-50"
DETECTOR_PIXEL_COUNT = 704 * 928
MIN_STORED_SCORE, MIN_LABEL_SCORE = 0.3, 0.85

_PERSON, _BICYCLE, _MOTORCYCLE = 1, 2, 4
_COCO_CLASSES: dict[int, ObjectClass] = {
    _PERSON: "person",
    _BICYCLE: "bicycle",
    **dict.fromkeys((3, _MOTORCYCLE, 6, 8), "vehicle"),
    **dict.fromkeys(range(16, 24), "animal"),
    **dict.fromkeys((27, 31, 33, 62), "other"),  # backpack, handbag, suitcase and chair
}

type VideoDetections = dict[int, Float32Array]
"""By frame index, (count, 6): the box as fractions of the image, COCO category and score."""


@cache
def _load_detector() -> Any:
    detector: Any = transformers.DetrForObjectDetection.from_pretrained(DETECTOR)
    return detector.eval().to("cuda" if torch.cuda.is_available() else "cpu")


@torch.inference_mode()
def detect_objects(image: UInt8Array) -> Float32Array:
    """One frame's rows of `VideoDetections`, from a (height, width, 3) RGB image."""
    detector = _load_detector()
    scale = (DETECTOR_PIXEL_COUNT / (image.shape[0] * image.shape[1])) ** 0.5
    resized = cv2.resize(image, None, fx=scale, fy=scale) / 255
    standardised = (resized - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    pixels = torch.from_numpy(standardised).float().permute(2, 0, 1)
    output = detector(pixel_values=pixels[None].to(detector.device))
    scores, categories = output.logits[0].softmax(-1)[:, :-1].max(-1, keepdim=True)
    centres, sizes = output.pred_boxes[0].split(2, dim=1)
    rows = torch.cat([centres - sizes / 2, centres + sizes / 2, categories, scores], dim=1)
    return np.asarray(rows[rows[:, 5] > MIN_STORED_SCORE].cpu(), np.float32)


def read_images(path: Path) -> Iterator[tuple[int, UInt8Array]]:
    """The index and the (height, width, 3) RGB image of each sampled frame."""
    scaler = Scaler()
    with VideoFile(path) as video:
        for frame in video.read_frames():
            size = fit_size(frame.image, MAX_SOURCE_SIDE)
            yield frame.index, scaler.resize_to_array(frame.image, *size, "rgb24")


def get_cache_path(path: Path, cache_directory: Path, frame_stride: int) -> Path:
    with VideoFile(path) as video:
        return cache_directory / f"{video.compute_fingerprint()}-detections-{frame_stride}.npz"


def label_video(path: Path, cache_directory: Path, frame_stride: int) -> VideoDetections:
    """Detections in every `frame_stride`-th sampled frame, from the cache if it has them."""
    cache_path = get_cache_path(path, cache_directory, frame_stride)
    if not cache_path.exists():
        log.info("labelling %s with %s", path, DETECTOR)
        arrays: dict[str, Any] = {
            str(index): detect_objects(image)
            for position, (index, image) in enumerate(read_images(path))
            if position % frame_stride == 0
        }
        cache_directory.mkdir(parents=True, exist_ok=True)
        temporary_path = cache_path.with_suffix(".partial.npz")
        np.savez(temporary_path, **arrays)
        temporary_path.replace(cache_path)
    with np.load(cache_path) as stored:
        return {int(index): stored[index] for index in stored}


def select_labels(rows: Float32Array) -> list[tuple[ObjectClass, Box]]:
    """The confident detections of one frame. A rider is one object with the bicycle or motorcycle.

    A person on a less confident bicycle or motorcycle is left out.
    """
    detections = [
        (Box(*np.clip(row[:4], 0, 1).tolist()), int(row[4]), float(row[5]))
        for row in rows
        if int(row[4]) in _COCO_CLASSES
    ]
    people = [(box, score) for box, category, score in detections if category == _PERSON]
    labels: list[tuple[ObjectClass, Box]] = []
    all_riders = set()
    for box, category, score in detections:
        if category == _PERSON:
            continue
        riders = []
        if category in (_BICYCLE, _MOTORCYCLE):
            riders = [person for person, _ in people if _is_riding(person, box)]
            all_riders.update(riders)
        if score >= MIN_LABEL_SCORE:
            labels.append((_COCO_CLASSES[category], Box(*compute_union([box, *riders]))))
    labels += [
        ("person", box)
        for box, score in people
        if score >= MIN_LABEL_SCORE and box not in all_riders
    ]
    return [(object_class, box) for object_class, box in labels if compute_area(box) > 0]


def _is_riding(person: Box, cycle: Box) -> bool:
    is_centred = cycle.left < (person.left + person.right) / 2 < cycle.right
    is_above = person.top < cycle.top and person.bottom < 1.2 * cycle.bottom - 0.2 * cycle.top
    is_in_scale = person.bottom - person.top < 3 * (cycle.bottom - cycle.top)
    overlaps = compute_intersection(person, cycle) > 0.2 * compute_area(person)
    return is_centred and is_above and is_in_scale and overlaps
