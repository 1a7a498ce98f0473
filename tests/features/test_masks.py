"""Blacking out masked pixels."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from shiftwatch.features.masks import apply_masks, rasterize_polygons

POLYGONS = st.lists(st.tuples(st.floats(0, 1), st.floats(0, 1)), min_size=3, max_size=6).map(tuple)


@given(
    st.lists(POLYGONS, max_size=3).map(tuple),
    st.integers(1, 50),
    st.integers(1, 50),
    st.sampled_from([(), (3,)]),
)
def test_exactly_the_rasterized_pixels_become_zero(polygons, width, height, channels):
    image = np.full((height, width, *channels), 200, np.uint8)
    expected = image.copy()
    expected[rasterize_polygons(polygons, width, height)] = 0
    assert apply_masks(image, polygons) is image
    np.testing.assert_array_equal(image, expected)
