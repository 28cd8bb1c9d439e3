"""The commands that show, start and steer drains."""
