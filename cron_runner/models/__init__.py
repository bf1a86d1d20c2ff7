"""Model APIs, each a small module behind one interface. Nothing here knows of servers."""
