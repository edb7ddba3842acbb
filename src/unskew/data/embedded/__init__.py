"""Image embeddings that the user already has, which stand in for the images."""
