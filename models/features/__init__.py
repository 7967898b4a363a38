"""Latent features under the Indian buffet process: each row holds some features, and is their sum plus noise."""
