"""What users ask of a fit: its slope, its difference from another, its averages, and a new y."""
