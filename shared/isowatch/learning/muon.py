"""AdamW whose steps for convolution kernels are orthogonalised momentum (Jordan et al., Muon)."""

from typing import Any

import keras
from keras import ops

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
MOMENTUM = 0.95
ADAM_STEP_SIZE = 0.2  # the typical size of Adam's step, so that one learning rate serves both


class ConvolutionMuon(keras.optimizers.AdamW):  # type: ignore[misc]
    """Keras' own Muon leaves kernels of more than two axes to Adam."""

    def update_step(self, gradient: Any, variable: Any, learning_rate: Any) -> None:
        shape = variable.shape
        if len(shape) != 4 or shape[-1] < 16:
            super().update_step(gradient, variable, learning_rate)
            return
        momentum = self._momentums[self._get_variable_index(variable)]
        self.assign(momentum, MOMENTUM * momentum + gradient)
        step = ops.reshape(gradient + MOMENTUM * momentum, (-1, shape[-1]))
        step /= ops.sqrt(ops.sum(step * step)) + 1e-12
        a, b, c = NEWTON_SCHULZ
        for _ in range(5):
            gram = ops.matmul(ops.transpose(step), step)
            step = a * step + ops.matmul(step, b * gram + c * ops.matmul(gram, gram))
        size = ADAM_STEP_SIZE * max(step.shape) ** 0.5
        self.assign_sub(variable, learning_rate * size * ops.reshape(step, shape))
