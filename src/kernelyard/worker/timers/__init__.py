"""The ways to take one implementation's turn in a round."""
