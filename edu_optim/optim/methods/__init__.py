"""The built-in optimizers, by family. Their formulas are in rules/formulas/."""
