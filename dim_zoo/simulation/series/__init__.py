"""The head for long series: the density of each step, given the past and β."""
