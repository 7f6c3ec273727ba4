"""The intermediate representation of a traced function, and how one is built."""
