"""The user's files: configuration, plan, guide, specs and prompts."""
