"""Model selection, model checking, forecasting and monitoring."""
