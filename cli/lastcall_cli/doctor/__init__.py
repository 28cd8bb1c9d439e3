"""The configuration checks of `lastcall doctor`. None of them changes anything."""
