"""What a leaf can hold: one file for each family with a closed-form evidence."""
