"""One round in plain loops and float64, written from the definitions. It shares no code with the core."""

import itertools
import math
from dataclasses import dataclass, field

import numpy as np

from perfrec_env import World


def normalize_vector(vector):
    norm = math.hypot(*vector)
    return np.array(vector) / norm if norm else np.eye(len(vector))[0]


def compute_dcg(labels):
    return sum(math.expm1(label * math.log(2)) / math.log2(rank + 2) for rank, label in enumerate(labels))


def compute_mean_distance(vectors, pair_count):
    if not pair_count:
        return 0.0
    return sum((1 - first @ second) / 2 for first, second in itertools.combinations(vectors, 2)) / pair_count


@dataclass
class Oracle:
    features: np.ndarray
    preferences: np.ndarray
    candidate_lists: list
    k: int
    alpha: object
    diversity_weight: float = 1.0
    relevance_weight: float = 0.0
    reward_ndcg: str = "after"
    ranker: str = "top_k"
    creator_signal: str = "embeddings"
    exposure_temperature: float | None = None
    exit_threshold: float = 0.0
    exit_rate: float = 0.5
    drift_rate: float = 0.0
    exited_items: set = field(default_factory=set)
    exposure: dict = field(default_factory=dict)

    @classmethod
    def from_world(cls, world, **options):
        rows = zip(world.candidates, world.candidate_mask, strict=True)
        candidate_lists = [items[mask].tolist() for items, mask in rows]
        return cls(
            world.item_features.astype(float), world.preferences.astype(float), candidate_lists, **options
        )

    def get_valid_items(self, user):
        return [item for item in self.candidate_lists[user] if item not in self.exited_items]

    def compute_label(self, user, item):
        return 2 ** (normalize_vector(self.preferences[user]) @ self.features[item])

    def select_slate(self, user, embedding):
        scores = {item: embedding @ self.features[item] for item in self.get_valid_items(user)}
        ranking = sorted(scores, key=lambda item: -round(scores[item], 12))
        if self.ranker == "top_k":
            return ranking[: self.k]
        pool = ranking[: 2 * self.k] if self.ranker == "bounded_greedy" else ranking
        slate = pool[:1]

        def compute_objective(item):
            vectors = self.features[[*slate, item]]
            diversity = compute_mean_distance(vectors, math.comb(len(vectors), 2))
            return round(2 / 3 * diversity + 1 / 3 * scores[item] / max(abs(scores[pool[0]]), 1e-6), 9)

        while len(slate) < min(self.k, len(pool)):
            slate.append(max((item for item in pool if item not in slate), key=compute_objective))
        return slate

    def measure_slates(self, embeddings):
        metrics = {}
        slates = {}
        for user, items in enumerate(self.candidate_lists):
            slates[user] = self.select_slate(user, embeddings[user])
            if slate_size := min(self.k, len(items)):
                labels = [self.compute_label(user, item) for item in slates[user]]
                best_labels = sorted((self.compute_label(user, item) for item in items), reverse=True)
                ndcg = compute_dcg(labels) / compute_dcg(best_labels[:slate_size])
                diversity = compute_mean_distance(self.features[slates[user]], math.comb(slate_size, 2))
                metrics[user] = (ndcg, diversity, sum(labels) / slate_size)
        return metrics, slates

    def compute_signal(self, user, embedding, slate):
        if self.creator_signal == "embeddings" or not slate:
            return embedding
        if self.creator_signal == "preferences":
            return normalize_vector(self.preferences[user])
        return normalize_vector(
            sum(self.features[item] / math.log2(rank + 2) for rank, item in enumerate(slate))
        )

    def compute_audience_weight(self, user, item, signal, slate):
        if self.exposure_temperature is None:
            return 1.0
        chooses_among_shown = self.ranker != "top_k" or self.creator_signal != "embeddings"
        choices = slate if chooses_among_shown else self.get_valid_items(user)
        if item not in choices:
            return 0.0
        odds = {
            other: math.exp(signal @ self.features[other] / self.exposure_temperature) for other in choices
        }
        return odds[item] * sum(odds[other] for other in odds if other != item) / sum(odds.values()) ** 2

    def move_items(self, signals, slates):
        moved_features = self.features.copy()
        for item, alpha in enumerate(np.broadcast_to(self.alpha, len(moved_features))):
            users = [user for user in slates if item in self.get_valid_items(user)]
            weights = [
                self.compute_audience_weight(user, item, signals[user], slates[user]) for user in users
            ]
            if alpha == math.inf or not sum(weights):
                continue
            mean = np.average([signals[user] for user in users], axis=0, weights=weights)
            target = normalize_vector(mean) + 2 * alpha * self.features[item]
            if math.hypot(*mean) > 1e-6 and math.hypot(*target) > 1e-6:
                moved_features[item] = normalize_vector(target)
        self.features = moved_features

    def apply_exit(self, slates):
        for item in range(len(self.features)):
            if users := [user for user in slates if item in self.get_valid_items(user)]:
                shown_fraction = sum(item in slates[user] for user in users) / len(users)
                previous = self.exposure.get(item, 1)
                self.exposure[item] = previous + self.exit_rate * (shown_fraction - previous)
                if self.exposure[item] < self.exit_threshold:
                    self.exited_items.add(item)

    def apply_drift(self, slates):
        for user, items in slates.items():
            if items:
                direction = normalize_vector(self.preferences[user])
                shift = sum((direction @ vector) * vector for vector in self.features[items]) / len(items)
                norm = math.hypot(*self.preferences[user])
                self.preferences[user] = norm * normalize_vector(direction + self.drift_rate * shift)

    def step(self, action):
        embeddings = [normalize_vector(row) for row in np.asarray(action, dtype=float)]
        before, slates = self.measure_slates(embeddings)
        signals = [self.compute_signal(user, embeddings[user], slates[user]) for user in slates]
        self.move_items(signals, slates)
        after, slates = self.measure_slates(embeddings)
        rewards = np.zeros(len(self.candidate_lists))
        for user, (ndcg, diversity, relevance) in after.items():
            rewarded_ndcg = before[user][0] if self.reward_ndcg == "before" else ndcg
            rewards[user] = (
                rewarded_ndcg + self.diversity_weight * diversity + self.relevance_weight * relevance
            )
        info = {"user_rewards": rewards}
        info["ndcg"], info["diversity"], info["relevance"] = np.mean(list(after.values()), axis=0)
        info["ndcg_before"], info["diversity_before"], _ = np.mean(list(before.values()), axis=0)
        self.apply_exit(slates)
        self.apply_drift(slates)
        return rewards.sum() / len(after), info, list(slates.values())


def create_ragged_world(rng, n_users=7, n_items=12, n_features=3, max_length=6):
    """Return a world with lists of many lengths, an empty one included, and an item on no list."""
    lengths = [0, 1, max_length, *rng.integers(max_length + 1, size=n_users - 3)]
    candidate_lists = [rng.choice(n_items - 1, length, replace=False) for length in lengths]
    features = rng.normal(size=(n_items, n_features))
    return World.from_arrays(features, candidate_lists, rng.normal(size=(n_users, n_features)))
