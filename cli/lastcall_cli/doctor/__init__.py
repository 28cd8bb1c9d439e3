"""The checks of `lastcall doctor`. None of them changes anything."""
