"""Pure functions of tensors. Each takes rows of K logits; most give one value a row."""
