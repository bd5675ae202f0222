"""Each method is a short function that returns a recipe. Its keywords are its settings."""
