"""The C of each `dsp` kernel: `cpu`'s generator over include/hvx.h, with HVX's own products and resize."""
