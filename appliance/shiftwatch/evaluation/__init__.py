"""Accuracy evaluation on labelled footage: data sets, metrics and reports."""
