"""Writes `npu` networks as TOSA files, and compiles those with Arm's Vela."""
