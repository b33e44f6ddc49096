"""What is optimised: how much each token weighs, and the loss of an example."""
