"""Measure the classifier on labelled mail that it was not fitted on, and report the result."""
