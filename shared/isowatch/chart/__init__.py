"""A patient's record as fractions: what was imaged, matched and treated, and in which course."""
