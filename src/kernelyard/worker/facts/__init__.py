"""Facts about kernels, found with no GPU. Importing the package, or `targets`, does not import torch."""
