"""The benchmarks' own arithmetic and file formats. Needs no model, no judge and no torch."""
