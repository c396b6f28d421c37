"""From `nn` to `cpu`: one kernel for each group, then chains of layers, then copies merged into their readers."""
