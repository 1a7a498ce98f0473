"""Converts frame results to events, with their JPEG frames and clips."""
