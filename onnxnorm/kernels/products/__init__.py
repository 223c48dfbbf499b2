"""Matrix products: a source of rows, times weights in some format, into an epilogue."""
