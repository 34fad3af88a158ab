"""Wan in diffusers' classes, from a diffusers directory or ComfyUI's single files. Needs the `train` extra."""
