"""The contracts that every operator fulfils, `Node` and `Cursor`, and what a pass gives them."""
