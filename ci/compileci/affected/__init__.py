"""Which tests a change can have affected, given what each has used on trunk."""
