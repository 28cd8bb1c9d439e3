"""Judges a history. It shares no code with lastcall, and reads only outcomes and disruptions."""
