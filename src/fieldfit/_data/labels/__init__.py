"""One reader of images' labels, as people, labelling tools and data sets write them."""
