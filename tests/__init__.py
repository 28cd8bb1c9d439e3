import sys

# Also where PYTHONDONTWRITEBYTECODE is set. Each worker would compile moto for ten seconds.
sys.dont_write_bytecode = False
