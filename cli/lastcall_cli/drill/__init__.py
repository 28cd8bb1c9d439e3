"""`lastcall drill`: removes one node under load, to prove an installation on real AWS."""
