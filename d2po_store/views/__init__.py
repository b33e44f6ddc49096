"""What the API takes and answers, and the client returns. Imports nothing heavy."""
