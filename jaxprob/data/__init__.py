"""The boundary that checks and converts data, and the fold over their rows."""
