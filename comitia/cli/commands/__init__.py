"""Each module here adds commands through `register(app)`, and imports heavy things only inside them."""
