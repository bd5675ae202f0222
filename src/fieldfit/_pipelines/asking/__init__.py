"""Asking for labels one after another, each chosen by the answers so far."""
