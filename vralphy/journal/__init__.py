"""The one record of what happened: typed events, stored in SQLite."""
