"""The ways to make members, one file each. `contract` says what a family is."""
