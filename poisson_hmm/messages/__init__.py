"""Sentences that a result object offers about itself, formatted from plain values."""
