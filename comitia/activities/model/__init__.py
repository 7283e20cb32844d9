"""Activities that call a model, or prepare a conversation for one."""
