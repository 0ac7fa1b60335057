"""Inference for models with no conjugate sampler, with the latent path marginalized."""
