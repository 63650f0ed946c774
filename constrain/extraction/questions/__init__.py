"""Put questions about a text to a model, and weigh whole answers."""
