"""The types that carry the design, the errors, and plumbing that every layer shares."""
