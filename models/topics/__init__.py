"""Topic models: HDP-LDA and LDA."""
