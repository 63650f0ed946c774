"""What a chat template says to a model."""
