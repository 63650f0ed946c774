"""Texts with holes: which tokens can fill a canvas so that the whole of it obeys a constraint."""
