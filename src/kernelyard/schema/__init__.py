"""Requests and results, shared by the client, the service and the workers."""

from kernelyard.schema.facts import *  # noqa: F403
from kernelyard.schema.history import *  # noqa: F403
from kernelyard.schema.jobs import *  # noqa: F403
from kernelyard.schema.requests import *  # noqa: F403
from kernelyard.schema.tools import *  # noqa: F403
