"""Reading tables, targets, weights and clusters into the arrays that the core takes."""
