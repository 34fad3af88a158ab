"""Model code in plain PyTorch. This package does not import ComfyUI or choose the directories of weights."""
