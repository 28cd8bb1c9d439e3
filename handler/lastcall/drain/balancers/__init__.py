"""An instance's place in its load balancers: finding it, and following it as it leaves."""
