"""What differs between classification and segmentation."""
