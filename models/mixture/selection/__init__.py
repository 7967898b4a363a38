"""How many components: a mixture's evidence, its AIC and BIC, and the sweep that sets them side by side."""
