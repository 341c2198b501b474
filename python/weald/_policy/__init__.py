"""From estimated rewards to decisions: policy trees, and allocations under a budget."""
