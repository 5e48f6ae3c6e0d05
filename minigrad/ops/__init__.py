"""The ops, a file to each family. Each is a forward function with its derivative beside it."""
