"""Other packages, as if they were installed."""


def install(folder, monkeypatch, entry_points, **modules):
    """`entry_points` has a table for each group, as in a pyproject.toml. `modules` are sources, by name."""
    (info := folder / "theirs-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: theirs\nVersion: 1\n")
    groups = (
        f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in table.items())
        for group, table in entry_points.items()
    )
    (info / "entry_points.txt").write_text("".join(groups))
    for name, source in modules.items():
        (folder / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(folder)
