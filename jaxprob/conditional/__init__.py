"""`Conditional`, with its functions and links."""
