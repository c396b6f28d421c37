"""`npu` networks as TOSA files, and what Arm's Vela compiles from those."""
