"""Does a PyTorch library still work under torch.compile, and whose fault is it if not?"""

__version__ = "0.2.0"
