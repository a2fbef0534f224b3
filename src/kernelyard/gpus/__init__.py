"""Which GPUs there are, whether they are idle, and who may use them."""

from kernelyard.errors import DeviceError
from kernelyard.gpus.inventory import Inventory, match, pinning
from kernelyard.gpus.lease import Lease, Leases
from kernelyard.gpus.watch import Watch

__all__ = ["DeviceError", "Inventory", "Lease", "Leases", "Watch", "match", "pinning"]
