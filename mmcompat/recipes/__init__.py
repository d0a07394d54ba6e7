"""Writing configs over mmdet's own. Configs are plain dicts here."""
