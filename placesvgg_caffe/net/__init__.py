"""A net and its solver: the layer types, the graph, and passes from net to net."""
