"""Fork test processes from one in which torch has been imported."""
