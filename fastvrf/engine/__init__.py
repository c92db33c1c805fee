"""What all operators share: checks, chunking, autograd, ``torch.library`` and GPU launches."""
