"""Who labels the target."""
