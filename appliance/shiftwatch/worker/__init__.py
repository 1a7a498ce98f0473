"""Runs the pipeline on live cameras and submits the results as store commands."""
