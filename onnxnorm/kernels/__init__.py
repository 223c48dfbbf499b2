"""The arithmetic, on pointers, sizes and strides."""
