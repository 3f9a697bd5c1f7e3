"""What users bring, read and checked, and the forms in which models see it."""
