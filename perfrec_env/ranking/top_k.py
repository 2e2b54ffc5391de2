"""The rankers that score each candidate independently of the others."""

from torch import Tensor

from perfrec_env.ops import draws, selection
from perfrec_env.state import RandomStream, State
from perfrec_env.types import Rules


def top_k(scores: Tensor, state: State, rules: Rules) -> Tensor:
    """Select the `k` candidates with the highest scores. Of tied candidates, the earlier ranks first.

    Args:
        scores: A score for each candidate, `[..., m, K]`.
        state: The state whose `mask` marks the valid candidates.
        rules: The rules that hold `k`.

    Returns:
        Candidate indices, best first, and -1 after a user's last valid candidate, `[..., m, min(k, K)]`.
    """
    return selection.top_k_indices(scores, state.mask, rules.k)


def random_k(scores: Tensor, state: State, rules: Rules) -> Tensor:
    """Select `k` random candidates, sampled once per round: the baseline of Eilat & Rosenfeld's §6.2.

    Args:
        scores: `[..., m, K]`. Only the shape is used.
        state: The state that holds the mask, the random key and the round.
        rules: The rules that hold `k`.

    Returns:
        Candidate indices, and -1 after a user's last valid candidate, `[..., m, min(k, K)]`.
    """
    random_scores = draws.sample_signed_uniform(
        state.key, RandomStream.RANKER, scores.shape[-2:], state.round
    )
    return selection.top_k_indices(random_scores, state.mask, rules.k)
