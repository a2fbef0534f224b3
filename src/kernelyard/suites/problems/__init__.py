"""SOL-ExecBench's and flashinfer-bench's problems as suites. `files` and `schema` do not import torch."""
