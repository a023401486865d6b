"""What is forgotten: by age, and when a buyer asks. The books never are."""
