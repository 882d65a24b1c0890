"""Make a failing script into what PyTorch can act on. Nothing is ever posted."""
