"""One run, from its claim to its ending. It joins the model, the gate and the servers.

A call's way: `loop` → `door` → `spend.gate` → `books` (store, then log) → `servers.connection`.
"""
