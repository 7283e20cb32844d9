"""What a resume looks up so that it does nothing twice."""
