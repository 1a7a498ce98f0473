"""Finds ONVIF cameras and their streams."""
