"""What running on AWS adds: secrets, logs, metrics, the deploy step, and reaching a stack from outside."""
