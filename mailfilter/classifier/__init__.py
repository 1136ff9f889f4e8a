"""Features, fitting, the model and its file, and evaluation. Knows no protocol."""
