"""A generated scene for trying Shiftwatch without a camera."""
