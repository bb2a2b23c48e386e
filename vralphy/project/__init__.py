"""A project's files: where they are, its decisions and playbook, its secrets, and approval of its settings."""
