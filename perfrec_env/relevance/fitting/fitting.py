"""Fits the ground truth and the judge of a world with candidate lists, and evaluates the method."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from perfrec_env.data.dataset import Dataset, FloatArray, IndexArray
from perfrec_env.data.log import format_count
from perfrec_env.data.settings import BuildSettings, format_option
from perfrec_env.progress import show_progress
from perfrec_env.relevance.fitted import KernelRelevance
from perfrec_env.relevance.fitting.calibration import Scorer, apply_calibration, fit_calibration
from perfrec_env.relevance.fitting.embedding import Embedder, Embedding, use_single_thread
from perfrec_env.relevance.fitting.held_out import EvaluationSamples, sample_evaluation_set
from perfrec_env.relevance.fitting.history import MIN_TRAINING_LIKES, History
from perfrec_env.relevance.fitting.kernel import fit_column_scorer, fit_factor_scorer, fit_judge_scorer
from perfrec_env.relevance.fitting.network import fit_paper_network
from perfrec_env.types import RelevanceFn

_HELD_OUT_FRACTION = 0.2


class RelevanceFit(NamedTuple):
    """The result of `fit_relevance`, with a row for each item and user of the data set.

    Attributes:
        features: `(n, d)`.
        feature_names: `d` names.
        preferences: `(m, d)`.
        relevance_fn: The ground truth.
        judge: The second fit.
        quality: The held-out scores, as entries of the provenance.
    """

    features: FloatArray
    feature_names: list[str]
    preferences: FloatArray
    relevance_fn: RelevanceFn
    judge: KernelRelevance
    quality: dict[str, float | None]


def fit_relevance(dataset: Dataset, training_users: IndexArray, settings: BuildSettings) -> RelevanceFit:
    """Fit to 80% of the pairs, calibrate on 10%, evaluate on the last 10%, and refit to all of them.

    Args:
        dataset: The items and interactions. Notes are appended to `dataset.log`.
        training_users: The indices of the users that relevance is learned from. Learned features use all.
        settings: The build settings.

    Returns:
        The fit to all pairs, with the held-out quality of the fit to 80%.

    Raises:
        ValueError: If the data set is too small.
    """  # noqa: DOC501
    embedder = Embedder(dataset.catalog, training_users, settings)
    history = History(dataset.pairs.positive.astype(np.float64), dataset.pairs.negative.astype(np.float64))
    rng = np.random.default_rng([settings.build_seed, 1])
    training_history, held_out = history.split(_HELD_OUT_FRACTION, rng)
    if _count_usable_likes(history, training_users) < MIN_TRAINING_LIKES or not training_history.likes.nnz:
        raise _create_too_small_error(dataset)

    # The second thread's tasks are independent of the first's, and never use `rng` at the same time.
    with use_single_thread(), show_progress("Fitting relevance"), ThreadPoolExecutor(1) as executor:
        embedding_future = executor.submit(embedder.fit_embedding, history)
        tuning_history, test_history = held_out.split(0.5, rng)
        training_pairs = training_history.likes + training_history.dislikes
        non_test_pairs = training_pairs + tuning_history.likes + tuning_history.dislikes
        tuning_samples = sample_evaluation_set(tuning_history, training_pairs, training_users, rng)
        test_samples = sample_evaluation_set(test_history, non_test_pairs, training_users, rng)
        held_out_samples = sample_evaluation_set(held_out, training_pairs, training_users, rng)
        training_embedding = embedder.fit_embedding(training_history)
        embedding = embedding_future.result()

        fit_judge = partial(
            fit_judge_scorer, fit_preferences=embedder.fit_preferences, training_users=training_users, rng=rng
        )
        judge_future = executor.submit(
            _fit_calibrated_model, fit_judge, training_embedding, embedding, held_out_samples
        )
        evaluated_model = _fit_ground_truth(embedder, training_embedding, training_embedding, tuning_samples)
        relevance_fn = _fit_ground_truth(embedder, training_embedding, embedding, held_out_samples)
        if relevance_fn is None:
            raise _create_too_small_error(dataset)
        quality = _evaluate_model(evaluated_model, training_embedding, test_samples)
        judge = judge_future.result()

    feature_names = embedder.name_features(embedding, dataset.log)
    dataset.log.chosen.append(_format_method_note(dataset, len(training_users), settings))
    return RelevanceFit(
        embedding.features, feature_names, embedding.preferences, relevance_fn, judge, quality
    )


def _count_usable_likes(history: History, users: IndexArray) -> float:
    """Count the likes of those `users` who have a negative: a dislike, or an unseen item with likes."""
    has_unseen_items = history.likes @ history.popularity < history.popularity.sum()
    has_negatives = has_unseen_items | (history.dislikes.sum(axis=1) > 0)
    return float(history.like_counts[users][has_negatives[users]].sum())


def _fit_ground_truth(
    embedder: Embedder, training_embedding: Embedding, embedding: Embedding, samples: EvaluationSamples
) -> RelevanceFn | None:
    """Fit the ground truth that the settings select in `embedding`, or return None if there is no data."""
    if embedder.settings.ground_truth == "paper":
        coordinates = embedder.catalog.coordinates
        return fit_paper_network(
            embedding, embedder.training_users, coordinates, embedder.settings.build_seed
        )
    if embedder.learns_features:
        return _fit_calibrated_model(fit_factor_scorer, training_embedding, embedding, samples)
    fit_scorer = partial(fit_column_scorer, training_users=embedder.training_users)
    return _fit_calibrated_model(fit_scorer, training_embedding, embedding, samples)


def _fit_calibrated_model(
    fit_scorer: Callable[[Embedding], Scorer],
    training_embedding: Embedding,
    embedding: Embedding,
    samples: EvaluationSamples,
) -> KernelRelevance:
    """Fit in `embedding`, with the calibration of a fit in `training_embedding`, which excludes `samples`."""
    scorer = fit_scorer(training_embedding)
    calibration = fit_calibration(scorer, training_embedding, samples)
    if embedding is not training_embedding:
        scorer = fit_scorer(embedding)
    return apply_calibration(scorer, calibration, embedding.training_preferences)


def _evaluate_model(
    model: RelevanceFn | None, embedding: Embedding, samples: EvaluationSamples
) -> dict[str, float | None]:
    if model is None or not len(samples.users):
        return {
            "held_out_auc": None,
            "popularity_auc": None,
            "held_out_accuracy": None,
            "held_out_examples": 0,
        }
    labels = samples.predict(model, embedding.features, embedding.preferences)
    return {
        "held_out_auc": samples.compute_auc(labels),
        "popularity_auc": samples.compute_auc(embedding.history.popularity[samples.items]),
        "held_out_accuracy": samples.compute_accuracy(labels),
        "held_out_examples": 2 * len(samples.users),
    }


def _format_method_note(dataset: Dataset, training_user_count: int, settings: BuildSettings) -> str:
    uses_coordinates = settings.ground_truth == "paper" and dataset.catalog.coordinates is not None
    negatives = "further negatives" if dataset.pairs.negative.nnz else "negatives"
    negative_source = "the nearest unvisited places" if uses_coordinates else "drawn by popularity"
    return (
        f"The {settings.ground_truth} ground truth learns from {training_user_count:,} users with at least "
        f"{format_count(settings.training_threshold, 'interaction')}; {negatives} are {negative_source}"
    )


def _create_too_small_error(dataset: Dataset) -> ValueError:
    return dataset.log.create_error(
        f"{dataset.pairs.source} is too small to learn relevance from. That takes {MIN_TRAINING_LIKES} "
        "interactions by users who also have an unseen or disliked item. Add ratings, lower "
        f"{format_option('min_training_interactions')} or set {format_option('positive_above')}."
    )
