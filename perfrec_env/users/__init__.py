"""The built-in user behaviours: clicks, feedback, preference drift and boredom."""

from perfrec_env.users.boredom import Boredom
from perfrec_env.users.clicks import Clicks, compute_examination_probabilities, sample_clicks
from perfrec_env.users.drift import PreferenceDrift
from perfrec_env.users.sample_feedback import SampleFeedback
from perfrec_env.users.slate_feedback import ClickFeedback, ShownFeedback

__all__ = [
    "Boredom",
    "ClickFeedback",
    "Clicks",
    "PreferenceDrift",
    "SampleFeedback",
    "ShownFeedback",
    "compute_examination_probabilities",
    "sample_clicks",
]
