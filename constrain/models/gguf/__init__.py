"""GGUF files, run by llama.cpp under our own decoders. Nothing here imports torch."""
