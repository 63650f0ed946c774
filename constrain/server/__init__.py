"""An HTTP server with OpenAI's interface, for `constrain serve`."""
