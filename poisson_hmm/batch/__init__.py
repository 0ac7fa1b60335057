"""Batch fitting: an independent model for each group of counts."""
