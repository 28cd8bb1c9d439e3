"""Set-up for test modules of one name that stand in more than one folder."""
