"""The model protocol for networks of the transformers library."""
