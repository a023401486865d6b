"""What an operator and their tools ask of an installation: is it up, how is it faring, is it set up right."""
