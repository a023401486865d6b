"""What takes two people: a maker writes a request, and a different checker agrees to exactly that."""
