"""Summaries of draws of a partition, for any model that has one."""
