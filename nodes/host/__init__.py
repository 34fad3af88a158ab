"""The nodes' interface to ComfyUI: model directories, offloading, the VIDEO type and token injection into Wan."""
