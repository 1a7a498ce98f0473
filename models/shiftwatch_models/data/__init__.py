"""Training examples, from the same decoding and preprocessing as on the device."""
