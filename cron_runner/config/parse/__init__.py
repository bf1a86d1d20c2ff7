"""From text to nodes, and from nodes to typed settings."""
