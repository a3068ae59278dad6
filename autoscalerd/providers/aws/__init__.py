"""Amazon EC2, through aiobotocore."""
