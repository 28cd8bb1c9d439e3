"""The drill: terminates one node under load, to test an installation of lastcall on real AWS.

It deploys a few test workloads (the canary) behind NLBs, sends them steady requests, removes the
node that runs them, and reports whether a request failed and whether AWS behaved as lastcall
assumes.
"""
