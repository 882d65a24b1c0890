"""Record what each test uses of the checkout, so that its result can be carried over."""
