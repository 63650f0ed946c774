"""Sets of tokens, and the scans of the vocabulary that find them."""
