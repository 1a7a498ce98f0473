"""Synthetic weather, lighting changes and tampering.

Each function takes an image (height, width, 3), its time in seconds and a random generator.
Those that start suddenly do so at ONSET_S.
"""

import cv2
import numpy as np

ONSET_S = 5.0


def _create_coordinates(image):
    height, width = image.shape[:2]
    return np.meshgrid(np.linspace(0, 1, width, dtype="f4"), np.linspace(0, 1, height, dtype="f4"))


def _to_uint8(values):
    return np.clip(values, 0, 255).astype(np.uint8)


def _create_noise(image, rng, deviation):
    return rng.standard_normal((*image.shape[:2], 1), np.float32) * deviation


def switch_lights(image, time_s, rng):
    x, _ = _create_coordinates(image)
    is_off = time_s >= ONSET_S and (time_s - ONSET_S) % 8 < 5
    return _to_uint8(image * (0.25 + 0.3 * x[..., None])) if is_off else image


def add_clouds(image, time_s, rng):
    x, y = _create_coordinates(image)
    shade = 0.75 + 0.25 * np.tanh(3 * np.sin(5 * x + 3 * y - 1.2 * time_s))
    return _to_uint8(image * shade[..., None])


def vary_exposure(image, time_s, rng):
    return cv2.convertScaleAbs(image, alpha=1 + 0.4 * np.sin(4 * time_s))


def switch_to_infrared(image, time_s, rng):
    if time_s < ONSET_S:
        return image
    x, y = _create_coordinates(image)
    lamp = 1.25 * np.exp(-4 * ((x - 0.5) ** 2 + (y - 0.7) ** 2))
    grey = 255 * (image @ np.float32([0.1, 0.2, 0.7]) / 255) ** 0.7 * lamp
    return np.repeat(_to_uint8(grey[..., None] + _create_noise(image, rng, 4)), 3, axis=2)


def overlay_clock(image, time_s, rng):
    image, scale = image.copy(), image.shape[1] / 500
    text = f"2026-03-04 22:17:{time_s % 60:05.2f}"
    for colour, thickness in ((0, 4), (255, 2)):
        cv2.putText(image, text, (8, int(30 * scale)), 0, scale, (colour,) * 3, thickness)
    return image


def _create_texture(seed, side):
    cells = np.random.default_rng(seed).integers(0, 256, (10, 10, 3), np.uint8)
    return cv2.resize(cells, (side, side), interpolation=cv2.INTER_CUBIC)


def overlay_screen(image, time_s, rng):
    image, side = image.copy(), image.shape[1] // 6
    panned = np.roll(_create_texture(int(time_s / 3), side), int(time_s * side / 2), axis=1)
    image[8 : 8 + side, -side - 8 : -8] = panned
    return image


def overlay_trees(image, time_s, rng):
    image, unit = image.copy(), image.shape[1] / 100
    gust = 1 + 0.5 * np.sin(0.9 * time_s)
    for x, y, phase, green in np.random.default_rng(3).random((120, 4)):
        sway = gust * np.sin(4 * time_s + 2 * phase + 3 * y)
        centre = (int((x * 18 + sway) * unit * 16), int(y * 22 * unit * 16))
        colour = (30, int(40 + 150 * green), 40)
        cv2.circle(image, centre, int(1.3 * unit * 16), colour, -1, cv2.LINE_AA, 4)
    return image


def add_rain(image, time_s, rng):
    drops, (height, width) = np.zeros_like(image), image.shape[:2]
    for x, y in rng.random((150, 2)) * (width, height):
        cv2.line(drops, (int(x), int(y)), (int(x + 3), int(y + height / 15)), (60, 60, 60))
    return cv2.add(image, drops)


def add_sensor_noise(image, time_s, rng):
    return _to_uint8(image * np.float32(0.5) + _create_noise(image, rng, 9))


def add_keyframe_pulse(image, time_s, rng):
    """Detail decays between keyframes, and snaps back at each."""
    return cv2.convertScaleAbs(
        cv2.GaussianBlur(image, (0, 0), 0.1 + time_s % 1), beta=-6 * (time_s % 1)
    )


def shake_camera(image, time_s, rng):
    height, width = image.shape[:2]
    motion = cv2.getRotationMatrix2D((width / 2, height / 2), 0.3 * np.sin(11 * time_s), 1.04)
    motion[:, 2] += np.array([np.sin(13 * time_s), np.sin(17 * time_s + 1)]) * width / 120
    return cv2.warpAffine(image, motion, (width, height))


def add_insect(image, time_s, rng):
    phase = (time_s - ONSET_S) % 4 / 0.35
    if time_s < ONSET_S or phase > 1:
        return image
    x, y = _create_coordinates(image)
    blob = np.exp(-((x - 0.2 - 0.5 * phase) ** 2 + (y - 0.3 - 0.2 * phase) ** 2) / 0.004)[..., None]
    return _to_uint8(image * (1 - blob) + 255 * blob)


def add_snow(image, time_s, rng):
    """Flakes that persist between frames. Nearer ones are larger and faster."""
    height, width = image.shape[:2]
    flakes = np.zeros((height, width), np.uint8)
    for x, y, depth, phase in np.random.default_rng(5).random((120, 4)):
        nearness = 0.25 + depth**3
        x += 0.04 * nearness * time_s + 0.015 * np.sin(2 * time_s + 6 * phase)
        y += 0.3 * nearness * time_s
        centre = int(x % 1 * width * 16), int(y % 1 * height * 16)
        cv2.circle(flakes, centre, int(nearness * height / 90 * 16), 220, -1, cv2.LINE_AA, 4)
    return _blend_white(image, flakes)


def add_web(image, time_s, rng):
    """A bright, defocused strand that sways in front of the lens."""
    height, width = image.shape[:2]
    position = np.linspace(0, 1, 40)
    sway = 0.05 * np.sin(2.1 * time_s) + 0.02 * np.sin(5.3 * time_s + 4 * position)
    x = 0.3 + 0.25 * position + sway * np.sin(np.pi * position * 0.8)
    points = np.int32(np.stack([x * width, position * height], axis=1))
    strand = np.zeros((height, width), np.uint8)
    cv2.polylines(strand, [points], False, 200, max(height // 70, 1), cv2.LINE_AA)
    return _blend_white(image, cv2.GaussianBlur(strand, (0, 0), height / 200))


def _blend_white(image, opacity):
    opacity = opacity[..., None] / np.float32(255)
    return (image * (1 - opacity) + 255 * opacity).astype(np.uint8)


def cover_lens(image, time_s, rng):
    return _to_uint8(image * 0 + 25 + _create_noise(image, rng, 3)) if time_s >= ONSET_S else image


def spray_lens(image, time_s, rng):
    x, y = _create_coordinates(image)
    paint = np.clip((time_s - ONSET_S) - 1.2 * np.hypot(x - 0.5, y - 0.5), 0, 0.25)[..., None] * 4
    return _to_uint8(image * (1 - paint) + paint * (90 + 40 * x[..., None]))


def blur_lens(image, time_s, rng):
    deviation = image.shape[1] / 80
    return cv2.GaussianBlur(image, (0, 0), deviation) if time_s >= ONSET_S else image


def turn_camera(image, time_s, rng):
    height, width = image.shape[:2]
    fraction = np.clip(time_s - ONSET_S, 0, 1)
    motion = cv2.getRotationMatrix2D((width / 2, height / 2), 25 * fraction, 1)
    motion[:, 2] += (fraction * width / 2, fraction * height / 4)
    return cv2.warpAffine(image, motion, (width, height), borderMode=cv2.BORDER_REFLECT)


TRANSIENT = (
    switch_lights,
    add_clouds,
    vary_exposure,
    switch_to_infrared,
    add_rain,
    add_sensor_noise,
    add_keyframe_pulse,
    shake_camera,
    add_insect,
    add_snow,
    add_web,
)
"""These must raise nothing even if the camera has never seen them."""
PERSISTENT = (overlay_clock, overlay_screen, overlay_trees)
"""These are part of the view, and so are there while it is learnt."""
TAMPERING = (cover_lens, spray_lens, blur_lens, turn_camera)


def overlay_nuisance(render_image, nuisance):
    rng = np.random.default_rng(0)
    return lambda time_s: nuisance(render_image(time_s), time_s, rng)
