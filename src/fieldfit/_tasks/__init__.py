"""All that differs between classification and segmentation. `base.py` has the contract."""
