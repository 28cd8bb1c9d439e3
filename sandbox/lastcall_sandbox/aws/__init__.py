"""The sandbox's AWS account: moto, and simulations of the AWS behaviour that moto lacks."""
