"""The back end for the GPU: CUDA C by NVRTC, products by cuBLAS, and a step as one CUDA graph."""
