"""Set-up and assertions that several test modules share."""
