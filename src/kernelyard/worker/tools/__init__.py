"""Runs code under a vendor's profiler or sanitizer, and reads what that says.

A tool must start the process that it watches. So a worker starts the tool, and the tool starts `target.py`.
The worker also reads the tool's output, so that under the docker runner all of this stays in the container.
"""
