"""`intarsia generate`: text in, text out, with what a language model's artifact carries."""
