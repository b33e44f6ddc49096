"""What a job would learn, and what a trained model has."""
