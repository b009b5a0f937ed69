"""Tools that come with agentrt."""
