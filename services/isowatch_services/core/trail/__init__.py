"""The audit trail: its entries, their chain, and the questions that an audit asks."""
