"""`agentrt map`. `command` has its steps in order."""
