"""What a drain records of its harm, its waits and its end."""
