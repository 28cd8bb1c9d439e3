"""The order and timing of passes: slow calls, failing sources, large fleets, random histories."""
