"""One table per module, which defines `generate_rows(is_trial)`. Its docstring is the caption."""
