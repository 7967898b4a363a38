"""Cluster the penguins, print the report and write a picture."""

import npbayes as npb

measurements = npb.datasets.penguins().filter(regex="_mm|_g").dropna()
fit = npb.fit(npb.DPMixture(), measurements)
print(fit)
fit.plot().savefig("penguins.png", dpi=110)
print("\nThe picture is in penguins.png.")
