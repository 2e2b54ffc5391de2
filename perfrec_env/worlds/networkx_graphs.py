"""Converts worlds to and from networkx graphs."""

from typing import Any

import networkx as nx

from perfrec_env.types import RelevanceFn
from perfrec_env.worlds.world_data import WorldData


def convert_to_graph(world: WorldData) -> nx.Graph[Any]:
    """Return a graph with users and items as nodes, candidates as edges, and the models as attributes."""
    if world.click_model is not None:
        raise ValueError(
            "A full-catalog world has no candidate lists to convert. For a graph of its likes, call "
            "networkx.bipartite.from_biadjacency_matrix(world.interactions)."
        )
    graph: nx.Graph[Any] = nx.Graph(relevance_fn=world.relevance_fn, judge=world.judge)
    for user_id, preferences in zip(world.user_ids, world.preferences, strict=True):
        graph.add_node(("user", user_id), bipartite=0, preferences=preferences.copy())
    for item_id, features in zip(world.item_ids, world.item_features, strict=True):
        graph.add_node(("item", item_id), bipartite=1, features=features.copy())
    for user_id, candidates, mask in zip(world.user_ids, world.candidates, world.candidate_mask, strict=True):
        for item in candidates[mask].tolist():
            graph.add_edge(("user", user_id), ("item", world.item_ids[item]))
    return graph


def convert_from_graph[WorldType: WorldData](
    world_type: type[WorldType], graph: nx.Graph[Any], relevance_fn: RelevanceFn | None
) -> WorldType:
    """Create a `world_type` from a graph. `World.from_networkx` describes the arguments."""
    preferences_by_node = nx.get_node_attributes(graph, "preferences")
    features_by_node = nx.get_node_attributes(graph, "features")
    for node in graph:
        if (node in preferences_by_node) == (node in features_by_node):
            raise ValueError(
                f"Node {node!r} needs one attribute: 'preferences' for a user, or 'features' for an item."
            )
    item_indices = {node: index for index, node in enumerate(features_by_node)}
    candidates: dict[Any, set[int]] = {node: set() for node in preferences_by_node}
    for source, target in graph.edges():
        if source in candidates and target in item_indices:
            candidates[source].add(item_indices[target])
        elif target in candidates and source in item_indices:
            candidates[target].add(item_indices[source])
        else:
            raise ValueError(f"The edge {source!r} – {target!r} doesn't join a user to an item. Remove it.")
    return world_type.from_arrays(
        list(features_by_node.values()),
        [list(items) for items in candidates.values()],
        list(preferences_by_node.values()),
        user_ids=[_extract_id(node, "user") for node in preferences_by_node],
        item_ids=[_extract_id(node, "item") for node in features_by_node],
        relevance_fn=relevance_fn or graph.graph.get("relevance_fn"),
        judge=graph.graph.get("judge"),
        provenance={"source": "networkx"},
    )


def _extract_id(node: Any, node_type: str) -> Any:
    """Return the id in a node `(node_type, id)`, any other tuple as text, and other nodes unchanged."""
    if not isinstance(node, tuple):
        return node
    if len(node) == 2 and node[0] == node_type:
        return node[1]
    return str(node)
