"""The creators' game and users' boredom in plain loops and float64, written from the definitions."""

import math
from dataclasses import dataclass, field

import numpy as np

from oracle import normalize_vector

TIE_TOLERANCE = 1e-9


def get_element(scalar_or_array, index):
    return scalar_or_array[index] if np.ndim(scalar_or_array) else scalar_or_array


@dataclass
class GameOracle:
    """Users choose among their `slates` (item indices in shown order) if set, else among `candidates`."""

    candidates: list
    embeddings: np.ndarray
    initial_features: np.ndarray
    slates: list | None = None
    alpha: object = 0.0
    payment: str = "exposure"
    choice_temperature: object = 0.1
    choice_top_k: object = None
    user_weights: object = None
    payment_weights: object = None
    attention: list | None = None

    def get_choice_sets(self):
        if self.slates is None:
            return self.candidates
        return [slate[: get_element(self.choice_top_k, user)] for user, slate in enumerate(self.slates)]

    def get_user_weight(self, user):
        if self.user_weights is None:
            return 1 / sum(map(bool, self.candidates))
        return get_element(self.user_weights, user)

    def get_payment_weight(self, user):
        if self.payment_weights is None:
            return self.get_user_weight(user)
        return get_element(self.payment_weights, user)

    def get_rank_weight(self, user, rank):
        if self.choice_top_k is not None and rank >= get_element(self.choice_top_k, user):
            return 0
        if self.attention is None:
            return 1 / math.log2(rank + 2)
        return self.attention[rank] if rank < len(self.attention) else 0

    def compute_choice(self, user, scores):
        """Return each item's probability, and the log-sum-exp of the scores."""
        temperature = get_element(self.choice_temperature, user)
        top_k = min(get_element(self.choice_top_k, user) or len(scores), len(scores))
        if temperature == 0:
            top_k = 1
        cutoff = sorted(scores, reverse=True)[top_k - 1]
        higher_count = sum(score > cutoff + TIE_TOLERANCE for score in scores)
        tie_count = sum(abs(score - cutoff) <= TIE_TOLERANCE for score in scores)
        odds = []
        for score in scores:
            if score > cutoff + TIE_TOLERANCE:
                fraction = 1
            elif score >= cutoff - TIE_TOLERANCE:
                fraction = (top_k - higher_count) / tie_count
            else:
                fraction = 0
            if temperature == "linear":
                odds.append(fraction * max(score, 1e-30))
            else:
                odds.append(fraction * math.exp((score - max(scores)) / (temperature or 1)))
        total = sum(odds)
        log_sum_exp = None if temperature == "linear" else max(scores) + temperature * math.log(total)
        return [value / total for value in odds], log_sum_exp

    def compute_payments(self, user, scores):
        if self.payment == "backward":
            levels = [*sorted(((1 + score) / 2 for score in scores), reverse=True), 0]
            terms = [
                self.get_rank_weight(user, rank) * (levels[rank] - levels[rank + 1])
                for rank in range(len(scores))
            ]
            ranks = [sum(other > score for other in scores) for score in scores]
            return [sum(terms[rank:]) for rank in ranks]
        probabilities, log_sum_exp = self.compute_choice(user, scores)
        return [
            probability * {"exposure": 1, "engagement": score, "log_sum_exp": log_sum_exp}[self.payment]
            for probability, score in zip(probabilities, scores, strict=True)
        ]

    def compute_utility(self, item, features):
        income = 0.0
        for user, items in enumerate(self.get_choice_sets()):
            if item in items:
                payments = self.compute_payments(user, [self.embeddings[user] @ features[j] for j in items])
                income += self.get_payment_weight(user) * payments[items.index(item)]
        squared_distance = sum((features[item] - self.initial_features[item]) ** 2)
        return income - (get_element(self.alpha, item) * squared_distance if squared_distance else 0)

    def compute_deviation_utility(self, item, features, new_row):
        new_features = features.copy()
        new_features[item] = new_row
        return self.compute_utility(item, new_features)

    def compute_gradient(self, item, features):
        differences = [
            self.compute_deviation_utility(item, features, features[item] + step)
            - self.compute_deviation_utility(item, features, features[item] - step)
            for step in 1e-6 * np.eye(features.shape[1])
        ]
        return np.array(differences) / 2e-6

    def compute_nash_gap(self, features, menu):
        gains = [
            self.compute_deviation_utility(item, features, menu_item) - self.compute_utility(item, features)
            for item in range(len(features))
            for menu_item in menu
        ]
        return max(0, *gains)

    def run_sweep(self, features, menu, turn_order):
        features = features.copy()
        for item in turn_order:
            utilities = [self.compute_deviation_utility(item, features, menu_item) for menu_item in menu]
            if max(utilities) > self.compute_utility(item, features) + 1e-12:
                features[item] = menu[np.argmax(utilities)]
        return features

    def compute_welfare(self, welfare_kind, features, preferences):
        total = 0.0
        for user, items in enumerate(self.get_choice_sets()):
            scores = [self.embeddings[user] @ features[j] for j in items]
            labels = [2 ** (normalize_vector(preferences[user]) @ features[j]) for j in items]
            for index, (score, label) in enumerate(zip(scores, labels, strict=True)):
                if welfare_kind != "ranked":
                    probabilities, log_sum_exp = self.compute_choice(user, scores)
                    noise = 0 if welfare_kind == "chosen" else log_sum_exp - score
                    value = probabilities[index] * (label + noise)
                elif self.slates is not None:
                    value = label * self.get_rank_weight(user, index)
                else:
                    first_rank = sum(other > score + TIE_TOLERANCE for other in scores)
                    end_rank = sum(other >= score - TIE_TOLERANCE for other in scores)
                    value = label * np.mean(
                        [self.get_rank_weight(user, rank) for rank in range(first_rank, end_rank)]
                    )
                total += self.get_user_weight(user) * value
        return total


@dataclass
class BoredomOracle:
    topic_count: int
    threshold: int
    click_history: list = field(default_factory=list)
    end_rounds: dict = field(default_factory=dict)

    def record_clicks(self, round_index, clicked_topics):
        """Record a round's clicks, and return which topics bore the user after it."""
        self.click_history = [*self.click_history, *((round_index, topic) for topic in clicked_topics)][-10:]
        recent_topics = [topic for click_round, topic in self.click_history if click_round > round_index - 5]
        for topic in range(self.topic_count):
            if recent_topics.count(topic) >= self.threshold and self.end_rounds.get(topic, 0) <= round_index:
                self.end_rounds[topic] = round_index + 5
        return np.array([self.end_rounds.get(topic, 0) > round_index for topic in range(self.topic_count)])
