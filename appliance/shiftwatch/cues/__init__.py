"""Cues: per-frame measurements that scoring compares with a baseline, and their alignment."""
