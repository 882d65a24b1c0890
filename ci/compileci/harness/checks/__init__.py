"""The `compile_check` fixture, and each check that it offers.

To add a check, write a module with a `Check`, and offer it by one method of `Checker`.
"""
