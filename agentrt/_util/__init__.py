"""Small private helpers, which know nothing else of agentrt."""
