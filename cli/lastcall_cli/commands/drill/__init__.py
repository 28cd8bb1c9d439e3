"""`lastcall drill`, which terminates one node under load to test an installation."""
