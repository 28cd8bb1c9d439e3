"""moto, and stand-ins for the AWS behaviour that it lacks."""
