"""The side of `compileci hunt` that runs beside torch: vary saved calls, and judge them."""
