"""Tasks: models with their losses, searches and scores."""
