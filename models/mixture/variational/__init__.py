"""Mean-field variational inference, with merge, delete, split and birth moves."""
