"""The same work on other orchestrators. Each takes URL RUNS DEPTH WIDTH, and prints its seconds."""
