"""The same work on other orchestrators.

Each module takes the arguments URL RUNS DEPTH WIDTH, and prints how many seconds its runs took.
"""
