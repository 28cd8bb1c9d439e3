"""Plays drawn or named scenarios against the real function, and judges what happened.

`scenarios` describes workloads and mishaps. `play` runs a scenario on one of the `stages`, and
returns its `history`. The `judge` finds the harms in that history, and `trial` compares them with
lastcall's record and with a plain drain. `python -m tests.drawn 197` tells one drain's story.
"""
