"""Layout assignment: one option for each operator, chosen by CP-SAT."""
