"""Run the notebooks, and turn them into a report in HTML and PDF."""
