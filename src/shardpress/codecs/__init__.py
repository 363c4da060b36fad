"""The codec contract, the registry, device primitives, containers and one folder for each codec."""
