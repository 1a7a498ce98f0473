"""Renders a synthetic town square, with walking people, a runner and a bag."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from shiftwatch.core.arrays import UInt8Array

WIDTH, HEIGHT = 640, 360
Colour = tuple[int, int, int]
_COAT_COLOURS: tuple[Colour, ...] = (
    (150, 90, 40),
    (70, 120, 60),
    (110, 60, 110),
    (40, 110, 170),
    (90, 80, 70),
)
_SUBPIXELS = 16


@dataclass(frozen=True)
class Person:
    enters_s: float
    speed: float
    """In pixels a second, to the right if positive."""
    feet_y: int
    coat_colour: Colour
    drops_bag_s: float = math.inf


def create_walkers(duration_s: float, seed: int) -> list[Person]:
    rng = np.random.default_rng(seed)
    return [
        Person(
            float(enters_s + rng.uniform(0, 2)),
            rng.uniform(26, 36) * (-1) ** index,
            int(rng.uniform(262, 325)),
            _COAT_COLOURS[index % len(_COAT_COLOURS)],
        )
        for index, enters_s in enumerate(np.arange(-22, duration_s, 3.5))
    ]


def create_runner(enters_s: float) -> Person:
    return Person(enters_s, 150, 300, (45, 45, 210))


def create_bag_owner(enters_s: float, drops_bag_s: float) -> Person:
    return Person(enters_s, -36, 352, (60, 60, 60), drops_bag_s)


def _compute_x(person: Person, time_s: float) -> float:
    return (-20 if person.speed > 0 else WIDTH + 20) + (time_s - person.enters_s) * person.speed


def _draw_bag(image: UInt8Array, owner: Person, time_s: float) -> None:
    x, y = round(_compute_x(owner, min(time_s, owner.drops_bag_s))), owner.feet_y
    y -= 0 if time_s >= owner.drops_bag_s else 16
    cv2.rectangle(image, (x - 13, y - 20), (x + 13, y), (30, 60, 120), -1)
    cv2.ellipse(image, (x, y - 20), (6, 6), 0, 180, 360, (20, 30, 50), 2)


def _render_background() -> UInt8Array:
    rng = np.random.default_rng(1)
    sky = np.linspace((235, 195, 150), (240, 232, 222), HEIGHT * 2 // 3)
    image = np.empty((HEIGHT, WIDTH, 3), np.uint8)
    image[: len(sky)] = sky[:, None]
    wall_colours = (
        (150, 180, 222),
        (178, 205, 214),
        (138, 150, 196),
        (196, 196, 180),
        (160, 196, 228),
    )
    for index, left in enumerate(range(-20, WIDTH, 112)):
        top = int(rng.uniform(55, 105))
        cv2.rectangle(
            image, (left, top), (left + 110, 216), wall_colours[index % len(wall_colours)], -1
        )
        roof = np.array([(left - 5, top), (left + 55, top - 32), (left + 115, top)])
        cv2.fillPoly(image, [roof], (72, 84, 140), cv2.LINE_AA)
        for x in range(left + 14, left + 100, 32):
            for y in range(top + 14, 160, 36):
                cv2.rectangle(image, (x, y), (x + 18, y + 22), (130, 105, 85), -1)
                cv2.rectangle(image, (x, y), (x + 18, y + 22), (240, 240, 240), 1)
        cv2.rectangle(image, (left + 44, 182), (left + 66, 216), (60, 75, 100), -1)
    image[216:] = (182, 192, 200)
    for row, y in enumerate(range(216, HEIGHT, 16)):
        cv2.line(image, (0, y), (WIDTH, y), (170, 180, 188))
        for x in range(row % 2 * 20, WIDTH, 40):
            cv2.line(image, (x, y), (x, y + 16), (170, 180, 188))
    for x in (92, 318, 546):
        cv2.line(image, (x, 236), (x, 180), (55, 80, 105), 6, cv2.LINE_AA)
        for _ in range(40):
            centre = (int(rng.normal(x, 13)), int(rng.normal(164, 12)))
            green = (60, int(rng.uniform(115, 165)), 70)
            cv2.circle(image, centre, 10, green, -1, cv2.LINE_AA)
    return image


def _draw_person(image: UInt8Array, person: Person, time_s: float) -> None:
    distance = (time_s - person.enters_s) * person.speed
    x = _compute_x(person, time_s)
    if time_s < person.enters_s or not -30 < x < WIDTH + 30:
        return
    unit = person.feet_y / 42
    run_fraction = min(abs(person.speed) / 100, 1)
    swing = math.sin(distance / (6 + 7 * run_fraction)) * (1.4 + 1.6 * run_fraction)
    lean = math.copysign(run_fraction * 1.2, person.speed)

    def draw_line(
        start: tuple[float, float], end: tuple[float, float], colour: Colour, thickness: float
    ) -> None:
        start_point, end_point = (
            (
                round((x + offset_x * unit) * _SUBPIXELS),
                round((person.feet_y - offset_y * unit) * _SUBPIXELS),
            )
            for offset_x, offset_y in (start, end)
        )
        cv2.line(
            image, start_point, end_point, colour, round(thickness * unit), cv2.LINE_AA, shift=4
        )

    draw_line((-1.5, -0.2), (1.5, -0.2), (150, 160, 168), 0.8)
    for side in (-1, 1):
        draw_line((0, 4.2), (side * swing, 0.2), (70, 58, 52), 1.0)
    draw_line((0, 4.6), (lean, 7.2), person.coat_colour, 2.2)
    draw_line((lean, 7.2), (-swing * 0.8, 4.6), (225, 225, 225), 0.6)
    draw_line((lean * 1.4, 9.2), (lean * 1.4, 9.3), (60, 70, 90), 1.7)
    draw_line((lean * 1.8, 8.9), (lean * 1.8, 9.0), (150, 180, 225), 1.3)


class SquareScene:
    def __init__(self, people: list[Person]) -> None:
        self._people = sorted(people, key=lambda person: person.feet_y)
        self._background = _render_background()

    def render_image(self, time_s: float) -> UInt8Array:
        """(HEIGHT, WIDTH, 3), BGR."""
        image = self._background.copy()
        for person in self._people:
            if math.isfinite(person.drops_bag_s):
                _draw_bag(image, person, time_s)
            _draw_person(image, person, time_s)
        return image
