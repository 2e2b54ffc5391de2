"""A linear denoising autoencoder with a softmax output, which predicts a user's next like.

Each training step hides a random part of each user's interactions, and maximizes the likelihood of the hidden
likes among the items that the rest doesn't contain. So its logits estimate the log probability of likes that
it has not seen. The multinomial likelihood follows Liang et al., WWW 2018.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array

from perfrec_env.data.dataset import FloatArray
from perfrec_env.progress import show_progress
from perfrec_env.relevance.fitting.history import History

_LATENT_SIZE = 64
_INPUT_FRACTION = 0.6
_DISLIKE_WEIGHT = 0.5
_L2_PENALTY = 3.0  # Relative to the log likelihood of all likes, so it matters less as the data grows.
_INITIAL_SCALE = 0.01
_LEARNING_RATE = 0.02
_BATCH_SIZE = 256
_EPOCHS = 20
_MIN_STEPS = 200
_MAX_STEPS = 2000
_MASKED_LOGIT = -30.0


class LatentFactors(NamedTuple):
    """Logits `user_factors @ item_factors.T + item_biases`, defined up to a constant for each user.

    Attributes:
        user_factors: `(m, g)`.
        item_factors: `(n, g)`.
        item_biases: `(n,)`.
    """

    user_factors: FloatArray
    item_factors: FloatArray
    item_biases: FloatArray


class _Weights(NamedTuple):
    """The encoder `(n, g)`, decoder `(n, g)` and output biases `(n,)`, or their gradients."""

    encoder: NDArray[np.float32]
    decoder: NDArray[np.float32]
    biases: NDArray[np.float32]


def fit_autoencoder(history: History, rng: np.random.Generator) -> LatentFactors:
    """Train the autoencoder with Adam.

    Args:
        history: The likes and dislikes. Every item must have a like. Dislikes are inputs, never targets.
        rng: Seeds the initial weights, the batches and the hidden parts.

    Returns:
        The factors of each user's whole history, and of each item.
    """
    interactions = csr_array(history.likes + _DISLIKE_WEIGHT * history.dislikes).astype(np.float32)
    n_users, n_items = interactions.shape
    weights = _Weights(
        encoder=_INITIAL_SCALE * rng.standard_normal((n_items, _LATENT_SIZE), dtype=np.float32),
        decoder=_INITIAL_SCALE * rng.standard_normal((n_items, _LATENT_SIZE), dtype=np.float32),
        biases=np.log(history.popularity, dtype=np.float32),
    )
    step_count = min(max(math.ceil(_EPOCHS * n_users / _BATCH_SIZE), _MIN_STEPS), _MAX_STEPS)
    # The caller may be inside inference_mode, whose tensors an optimizer can't update.
    with torch.inference_mode(False), show_progress("Fitting the click model", step_count) as update:
        parameters = [torch.from_numpy(array) for array in weights]
        optimizer = torch.optim.Adam(
            parameters[:2], weight_decay=2 * _L2_PENALTY / history.likes.nnz, fused=True
        )
        optimizer.add_param_group({"params": parameters[2:], "weight_decay": 0})
        for step in range(step_count):
            for group in optimizer.param_groups:
                # Constant for the first half of the steps, then decreasing linearly to 0.
                group["lr"] = _LEARNING_RATE * min(1, 2 * (1 - step / step_count))
            batch = interactions[rng.integers(n_users, size=_BATCH_SIZE)]
            for parameter, gradient in zip(parameters, _compute_gradients(weights, batch, rng), strict=True):
                parameter.grad = torch.from_numpy(gradient)
            optimizer.step()
            update(step + 1)
    # The scale gives a whole history the same expected code as the parts that were trained on.
    user_factors = math.sqrt(_INPUT_FRACTION) * (_normalize_inputs(interactions) @ weights.encoder)
    return LatentFactors(
        user_factors.astype(np.float64), weights.decoder.astype(np.float64), weights.biases.astype(np.float64)
    )


def _compute_gradients(weights: _Weights, batch: csr_array[np.float32], rng: np.random.Generator) -> _Weights:
    """Hide part of `batch`, and return the gradients of the hidden likes' mean negative log likelihood."""
    visible = batch.copy()
    visible.data *= rng.random(batch.nnz) < _INPUT_FRACTION
    visible.eliminate_zeros()
    target_rows, target_items = ((batch - visible) == 1).nonzero()
    target_weight = 1 / max(1, len(target_rows))
    inputs = _normalize_inputs(visible)
    codes = inputs @ weights.encoder
    logits = codes @ weights.decoder.T
    logits += weights.biases
    logits[(visible == 1).nonzero()] = _MASKED_LOGIT

    logit_gradients = torch.from_numpy(logits).softmax(-1).numpy()
    row_weights = target_weight * np.bincount(target_rows, minlength=len(logits))
    logit_gradients *= row_weights.astype(np.float32)[:, None]
    logit_gradients[target_rows, target_items] -= target_weight
    return _Weights(
        encoder=inputs.T @ (logit_gradients @ weights.decoder),
        decoder=logit_gradients.T @ codes,
        biases=logit_gradients.sum(axis=0),
    )


def _normalize_inputs(interactions: csr_array[np.float32]) -> csr_array[np.float32]:
    """Divide each row by the square root of its sum."""
    scales = 1 / np.sqrt(np.maximum(interactions.sum(axis=1), 1))
    return csr_array(diags_array(scales) @ interactions)
