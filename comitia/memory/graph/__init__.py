"""The entity graph and its two stores."""
