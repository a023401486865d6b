"""What is withheld from a seller: commission, GST on it, GST TCS and income-tax TDS."""
