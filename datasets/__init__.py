"""Example data, and the readers that turn users' data into checked arrays."""

from npbayes.datasets.examples import co2_weekly, faithful, galaxies, geyser, mcycle, nile, penguins, sotu_paragraphs

__all__ = ["co2_weekly", "faithful", "galaxies", "geyser", "mcycle", "nile", "penguins", "sotu_paragraphs"]
