"""Defines the IR: types, ops, verifiers, and what each `nn` op means."""
