"""The Pitman-Yor model of how often species, words or other kinds occur."""
