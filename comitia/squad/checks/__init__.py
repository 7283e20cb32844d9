"""The checks that find a squad's mistakes before any money is spent."""
