"""A compiled model as a tape: for each batch size, the list of its kernel launches and library calls.

Loading `torch.compile`'s own cache means tracing the model again, and importing two compilers, which takes half a
minute. A tape holds the machine code and the weights, so playing it into a CUDA graph needs none of that.
"""
