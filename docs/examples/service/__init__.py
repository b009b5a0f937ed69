"""A chat service on FastAPI and SQLite: `PYTHONPATH=docs/examples python -m service`."""
