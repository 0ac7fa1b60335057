"""Model definitions: emission families, latent chains, baselines, priors and parameter draws."""
