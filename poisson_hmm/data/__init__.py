"""The `Counts` container: validation, time grids, covariates, and parsing of tables."""
