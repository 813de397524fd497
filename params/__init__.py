"""The built-in recipes, a file for each corpus. Installed as asrkit.params."""
