"""Does a PyTorch library still work under torch.compile, and whose fault is it if not?"""
