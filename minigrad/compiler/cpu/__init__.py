"""The back end for the CPU: vector code by LLVM, on every core."""
