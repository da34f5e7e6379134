"""A course as a whole: when its chart review falls due, what that gathers, and its PDF."""
