"""The overhead per generated token, without its arithmetic, in the node and in transformers' `generate`.

The model has Qwen3-VL-4B's depth and almost no width. A fast GPU waits for these calls, so they bound its speed.

Times are the best of seven on one CPU thread. Operator calls are counted without views.
"""

from functools import partial

import synthetic_data
import torch
from harness import measure_min_seconds, print_comparison, require_comfyui
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModelForImageTextToText, AutoProcessor

from support.mllms import QWEN_4B, TINY, build_processor_inputs, make_noise_clip, write_qwen

require_comfyui()

from comfy_api.latest import InputImpl

from comfyui_viper.nodes.host.encoder import Encoder

TOKEN_COUNT, REPEAT_COUNT = 128, 7


class OperatorCounter(TorchDispatchMode):
    """Counts the calls that compute or copy, which a GPU would have to launch."""

    count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.count += not operator.is_view
        return operator(*args, **(kwargs or {}))


def measure_milliseconds(generate_tokens, token_count):
    return measure_min_seconds(partial(generate_tokens, token_count), REPEAT_COUNT)[0] * 1000


def count_operator_calls(generate_tokens, token_count):
    with OperatorCounter() as counter:
        generate_tokens(token_count)
    return counter.count


@torch.inference_mode()
def main():
    narrow_size = TINY[0] | {"num_hidden_layers": QWEN_4B[0]["num_hidden_layers"]}, TINY[1]
    directory = synthetic_data.get_or_create("narrow", lambda path: write_qwen(path, narrow_size))
    encoder = Encoder(directory, None, "cpu")
    video = InputImpl.VideoFromFile(str(synthetic_data.get_ball_clip(2, (240, 320))))
    encoder.managed.model.stop_ids = set()
    model = AutoModelForImageTextToText.from_pretrained(directory)
    inputs = build_processor_inputs(AutoProcessor.from_pretrained(directory), make_noise_clip(2, 32, 64), "", "")

    def generate_with_node(token_count):
        encoder.describe(video, frame_count=2, max_pixels=4096, max_tokens=token_count)

    def generate_with_transformers(token_count):
        model.generate(**inputs, min_new_tokens=token_count, max_new_tokens=token_count, do_sample=False)

    torch.set_num_threads(1)
    for label, measure, unit in (("Time", measure_milliseconds, "ms"), ("Operator calls", count_operator_calls, "")):
        costs = [
            (measure(generate_tokens, 8 + TOKEN_COUNT) - measure(generate_tokens, 8)) / TOKEN_COUNT
            for generate_tokens in (generate_with_node, generate_with_transformers)
        ]
        print_comparison(f"{label} for each token, 36 narrow layers", *costs, unit)


if __name__ == "__main__":
    main()
