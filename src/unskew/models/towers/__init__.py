"""The image and text networks of CLIP and SigLIP, rearranged for speed. Tests hold each equal to its original.

benchmarks/speed.py times them against open_clip and transformers, and benchmarks/runtimes.py against compilers.
"""
