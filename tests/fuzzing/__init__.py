"""Mutated files must end in a result or an OpsapiError. `make fuzz` runs this."""
