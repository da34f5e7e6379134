"""What the network says of each cell, in the order of its channels."""

import numpy as np

# For each side: the logit that its outline crosses the cell; the mm from the cell's centre up to
# the outline, along to the apex and up to the apex; and the expected error of each of those three.
CROSSING, OFFSETS, ERRORS = 0, slice(1, 4), slice(4, 7)
PER_SIDE = 7
OPEN_FIELD = 2 * PER_SIDE  # the last channel: the logit of `open_share`
OFFSET_UNITS_MM = np.array([8.0, 40.0, 15.0], np.float32)
LEAST_ERRORS_MM = np.array([0.3, 1.0, 0.4], np.float32)
FIELD_RAMP_MM = 24.0  # the open share goes from 0 to 1 over this, and is a half at a blade's edge
