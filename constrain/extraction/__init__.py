"""Read records out of texts, with where each value came from and how sure it is."""
