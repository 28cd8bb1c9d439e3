"""Where a scenario is played: in memory, or on the real control plane. A play uses both alike."""
