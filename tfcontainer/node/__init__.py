"""What runs on the compute node. Probes gather facts; rules turn them into findings.

This package ships in every image, so it uses the standard library alone and runs on Python 3.7.
"""
