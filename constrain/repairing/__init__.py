"""What `repair` is made of: reading loose JSON, finding what can stay, and writing that for the model."""
