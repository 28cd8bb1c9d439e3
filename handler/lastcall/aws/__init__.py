"""One module per AWS API. Only this package imports boto3."""
