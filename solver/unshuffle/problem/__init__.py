"""The layout problem of one graph: roots, the operators that read and write them, and their options."""
