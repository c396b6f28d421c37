"""Implements `intarsia generate`, using the tokenizer and settings that a language model's artifact carries."""
