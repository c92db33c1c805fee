"""The Triton kernels, each beside its launcher. ``docs/gpu-kernels.md`` explains them."""
