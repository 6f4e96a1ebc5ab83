"""What can be read off a net's graph, and passes from net to net."""
