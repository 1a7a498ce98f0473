"""Shiftwatch: learns what is usual for each camera and keeps the moments that are not."""
