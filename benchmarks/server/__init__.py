"""A mock model on 127.0.0.1. `python -m server` prints its port, then serves.

Every reply is a function of the request alone: the model name is a `Script`, and the
position in that script is the number of tool results in the body. The only state is a
log for observers, which `GET /log` returns and clears.
"""
