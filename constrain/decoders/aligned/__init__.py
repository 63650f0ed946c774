"""Decoders that draw from the model's own distribution, given that the output is valid."""
