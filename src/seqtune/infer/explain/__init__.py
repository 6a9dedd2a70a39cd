"""How much each base, residue or word moves a prediction."""
