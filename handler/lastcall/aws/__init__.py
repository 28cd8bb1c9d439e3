"""The AWS APIs that lastcall calls. Only this package imports boto3."""
