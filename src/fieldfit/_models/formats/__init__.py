"""Each kind of model that users bring: how it is opened, and how it is written back."""
