"""Fitting, calibrating and exporting a model. Imports torch."""
