"""The benchmarks behind `./dev bench`. rows.py lists them."""
