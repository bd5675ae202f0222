"""Refit a trained image model to the place where it is deployed."""
