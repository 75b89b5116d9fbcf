"""Rules: for each family of operators, the layouts that it accepts and how it is written for them."""
