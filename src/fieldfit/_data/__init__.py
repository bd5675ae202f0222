"""Listing, decoding, caching and augmenting images."""
