"""The engine of the structural model: Gaussian sites, a Kalman filter and a scan for events."""
