"""Speed, memory and quality beside the peers. `python -m benchmarks` writes docs/benchmarks.md.

A module is a section of that page, and its docstring is the section's title and text. Its `PARTS` are functions that
take the `Inputs` and yield `Figure`s. A part's docstring is its method, and stands above its table.
"""

SECTIONS = [
    *("defaults", "startup", "galaxies", "gvhd", "sweeps", "tables", "columns", "own_models"),
    *("topics", "topic_sweeps", "findings", "factors", "tall", "sequences", "sequence_sweeps", "components"),
    *("densities", "small_variance", "scale", "processes"),
]
