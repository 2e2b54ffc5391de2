"""The paper's ground truth: a network `f*(x, u*)` trained with Adam (Appendix D.2)."""

import math
from collections.abc import Iterator
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from perfrec_env.data.dataset import BoolArray, FloatArray, IndexArray, get_row_indices
from perfrec_env.relevance.fitted import LearnedRelevance
from perfrec_env.relevance.fitting.embedding import Embedding
from perfrec_env.relevance.fitting.history import MIN_TRAINING_LIKES
from perfrec_env.relevance.fitting.negatives import sample_negatives

_LEARNING_RATE = 0.003
_BATCH_SIZE = 512
# Validating after a number of steps, not after an epoch, bounds the training time on large data sets.
_STEPS_PER_CHECK = 200
_MAX_CHECKS = 60
_MAX_CHECKS_WITHOUT_IMPROVEMENT = 5
_MAX_VALIDATION_EXAMPLES = 50_000
_VALIDATION_CHUNK_SIZE = 4096


class _Examples(NamedTuple):
    users: IndexArray
    items: IndexArray
    labels: BoolArray


def fit_paper_network(
    embedding: Embedding, training_users: IndexArray, coordinates: FloatArray | None, seed: int
) -> LearnedRelevance | None:
    """Train a network to distinguish likes from an equal number of negatives.

    Args:
        embedding: The features, preferences and interactions.
        training_users: The indices of the users to learn from.
        coordinates: Each item's latitude and longitude, for `sample_negatives`.
        seed: Seeds the negatives, the split and the training.

    Returns:
        The network, or None if there are too few likes or negatives.
    """
    rng = np.random.default_rng(seed)
    negatives = sample_negatives(embedding.history, training_users, coordinates, rng)
    # Each user has as many positives as negatives, so that random guessing scores 0.5.
    counts = [len(user_negatives) for user_negatives in negatives]
    positives = [
        rng.permutation(get_row_indices(embedding.history.likes, user))[:count]
        for user, count in zip(training_users, counts, strict=True)
    ]
    if sum(counts) < MIN_TRAINING_LIKES:
        return None
    examples = _Examples(
        users=np.tile(np.repeat(np.arange(len(training_users)), counts), 2),
        items=np.concatenate(positives + negatives),
        labels=np.repeat([True, False], sum(counts)),
    )
    # The caller may be inside no_grad or inference_mode, as evaluation code often is.
    with torch.inference_mode(False), torch.enable_grad():
        return _train_network(embedding.features, embedding.training_preferences, examples, rng)


def _train_network(
    features: FloatArray, preferences: FloatArray, examples: _Examples, rng: np.random.Generator
) -> LearnedRelevance:
    """Train on 70% of the pairs, with early stopping on 20%. The last 10% are the paper's test set."""
    training_rows, validation_rows, _ = _split_examples(examples, len(features), rng)
    validation_rows = validation_rows[:_MAX_VALIDATION_EXAMPLES]
    validation_chunks = np.array_split(validation_rows, len(validation_rows) // _VALIDATION_CHUNK_SIZE + 1)
    feature_tensor = _convert_to_tensor(features)
    preference_tensor = _convert_to_tensor(preferences)
    labels = _convert_to_tensor(examples.labels)
    model = _initialize_network(preferences, rng)

    def compute_logits(rows: IndexArray) -> Tensor:
        items = feature_tensor[examples.items[rows], None]
        return model.compute_logits(items, preference_tensor[examples.users[rows]])[:, 0]

    parameters = [parameter for layer in model.layers for parameter in layer]
    optimizer = torch.optim.Adam(parameters, _LEARNING_RATE, fused=True)
    batches = _iterate_batches(training_rows, rng)
    steps_per_check = min(_STEPS_PER_CHECK, max(10, math.ceil(len(training_rows) / _BATCH_SIZE)))
    best_model = model
    best_loss = math.inf
    best_check = 0
    for check in range(_MAX_CHECKS):
        for rows in islice(batches, steps_per_check):
            optimizer.zero_grad()
            binary_cross_entropy_with_logits(compute_logits(rows), labels[rows]).backward()
            optimizer.step()
        with torch.no_grad():
            validation_logits = torch.cat([compute_logits(rows) for rows in validation_chunks])
        loss = float(binary_cross_entropy_with_logits(validation_logits, labels[validation_rows]))
        if loss < best_loss:
            layers = [(weight.detach().clone(), bias.detach().clone()) for weight, bias in model.layers]
            best_model = LearnedRelevance(layers, model.preference_mean, model.preference_scale)
            best_loss = loss
            best_check = check
        elif check - best_check >= _MAX_CHECKS_WITHOUT_IMPROVEMENT:
            break
    return best_model


def _split_examples(examples: _Examples, n_items: int, rng: np.random.Generator) -> list[IndexArray]:
    """Return training, validation and test rows. Copies of a repeated negative stay together."""
    distinct_pairs, pair_indices = np.unique(examples.users * n_items + examples.items, return_inverse=True)
    folds = (rng.permutation(len(distinct_pairs)) % 10).astype(np.int8)[pair_indices]
    masks = [folds < 7, (folds == 7) | (folds == 8), folds == 9]
    return [rng.permutation(np.flatnonzero(mask)) for mask in masks]


def _iterate_batches(rows: IndexArray, rng: np.random.Generator) -> Iterator[IndexArray]:
    while True:
        yield from np.array_split(rng.permutation(rows), math.ceil(len(rows) / _BATCH_SIZE))


def _initialize_network(preferences: FloatArray, rng: np.random.Generator) -> LearnedRelevance:
    n_features = preferences.shape[1]
    # The paper's widths, within limits: narrower ReLU layers die, and wider ones only cost time.
    width = min(max(n_features, 16), 64)
    layers = []
    for input_size, output_size in pairwise([2 * n_features, 4 * width, 2 * width, width, width // 2, 1]):
        weight = _convert_to_tensor(rng.normal(0, math.sqrt(1 / input_size), (output_size, input_size)))
        bias = _convert_to_tensor(np.zeros(output_size))
        layers.append((weight.requires_grad_(), bias.requires_grad_()))
    deviations = preferences.std(axis=0)
    scale = np.where(deviations > 1e-6, deviations, 1)
    return LearnedRelevance(layers, _convert_to_tensor(preferences.mean(axis=0)), _convert_to_tensor(scale))


def _convert_to_tensor(values: FloatArray | BoolArray) -> Tensor:
    return torch.from_numpy(values.astype(np.float32))
