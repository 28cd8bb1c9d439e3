"""The sandbox's AWS account. The keys are dummies, which only tell callers apart."""

import os

ACCOUNT = "123456789012"
REGION = "eu-west-1"
ZONE = REGION + "a"
ADMIN_KEY = "sandbox-admin"
FUNCTION_KEY = "sandbox-function"
GATE_KEY = "sandbox-gate"
SECRET = "sandbox-secret"


def variables(endpoint: str, key: str) -> dict[str, str]:
    """Returns the environment variables that point an AWS SDK at the sandbox only."""
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": key,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": REGION,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_EC2_METADATA_DISABLED": "true",
    }
