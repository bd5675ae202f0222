"""The networks that `train` builds, and the pretrained backbones inside them."""
