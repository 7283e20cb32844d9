"""What crosses Temporal. These shapes outlive deployments, so a new field needs a default."""
