"""The built-in guards, which look at a run before each turn. Their state comes from the transcript.

Every agent has them and its settings turn them on, so there is nothing here for an application to import.
"""
