"""A net with its weights and what they mean."""
