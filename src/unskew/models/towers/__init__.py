"""The image and text networks of CLIP and SigLIP, rearranged for speed. Tests hold each equal to its original."""
