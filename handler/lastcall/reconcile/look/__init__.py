"""Between the rules and the readers: asks the first what they need, and has it read."""
