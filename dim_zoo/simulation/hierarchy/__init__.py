"""Groups whose parameters come from one population, on top of an amortised head."""
