"""Volumes and rigid transforms: the values that everything passes round."""
