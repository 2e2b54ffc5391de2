"""The agents that normalized scores are measured against, and the probes that test a scenario."""

from perfrec_agents.reference.blind import Blind
from perfrec_agents.reference.oracles import GreedyOracle, Oracle
from perfrec_agents.reference.platform import BlindSlates, SlateOracle

__all__ = ["Blind", "BlindSlates", "GreedyOracle", "Oracle", "SlateOracle"]
