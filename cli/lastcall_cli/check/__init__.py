"""`lastcall check`: what the removal of a node would cost each workload. It needs no AWS."""
