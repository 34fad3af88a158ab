"""Captioning beside the authors' decoder, at the published sizes with random weights.

python benchmarks/caption.py [one] [batch] [huge] [memory]

In float32 on the CPU. A figure is seconds per image, from 832 x 480 pixels in memory to a caption of 64 tokens, and
the best of three runs (two for the batch). The reference is the authors' decoder behind a stock open_clip tower, run
once in the same process, and its tokens must be identical. Where it is estimated, that is its tower plus 64 times the
mean of its first and last steps. The limits are the best matrix product and read of 512 MiB that PyTorch reaches just
before or after each case. Memory is the resident peak above the loaded model.
"""

import argparse
import multiprocessing
import tempfile
from pathlib import Path

import harness
import torch

from comfyui_viper.models.openvision2 import load_captioner, onednn
from support.openvision2 import SIZES, VOCABULARY_SIZE, build_reference_model, make_random_image, write_openvision2

TOKENS = 64
CPU = torch.device("cpu")


def write_model(root, name, layers=None):
    directory, size = root / f"{name.replace('/', '-')}-{layers or 'full'}", SIZES[name]
    if not (directory / "bert_base_vocab_bos_eos.txt").exists():
        write_openvision2(directory, size.reduce_depth(layers, size.image) if layers else size, eos_gain=0)
    return directory


def generate_images(count):
    return (make_random_image(seed, 480, 832) for seed in range(count))


def measure_hardware_limits():
    """Returns the highest float32 FLOP/s and bytes/s that PyTorch reaches on this machine."""
    x, layer = torch.rand(1024, 2048), onednn.Linear(2048, 2048).requires_grad_(False)
    onednn.pack_weights(layer)
    square, column = torch.rand(2048, 2048), torch.rand(2**27)
    product = min(harness.measure_min_seconds(operation, 10)[0] for operation in (lambda: layer(x), lambda: x @ square))
    tall = onednn.Linear(2048, 2**16).requires_grad_(False)
    onednn.pack_weights(tall)
    read = min(harness.measure_min_seconds(operation, 10)[0] for operation in (column.sum, lambda: tall(x[:1])))
    flops, bandwidth = 2 * 1024 * 2048**2 / product, column.nbytes / read
    print(f"Limits on {torch.get_num_threads()} threads: {flops / 1e9:.0f} GFLOP/s, {bandwidth / 1e9:.1f} GB/s")
    return flops, bandwidth


def compute_min_seconds(size, batch_size, flops, bandwidth):
    """Returns lower bounds in seconds per image: compute-bound prefill, and compute- or bandwidth-bound decoding."""
    (vision_width, layers, vision_mlp), (width, depth, mlp, _) = size.tower, size.decoder
    patches = (size.image // 14) ** 2

    def count_block_flops(width, mlp, length):
        return 2 * length * width * (4 * width + 2 * mlp + 2 * length)

    prefill_flops = layers * count_block_flops(vision_width, vision_mlp, patches + 1)
    prefill_flops += (depth - 1) * count_block_flops(width, mlp, patches)
    prefill_flops += 2 * patches * (588 * vision_width + vision_width * width + 2 * width**2)
    weights = depth * width * (4 * width + 2 * mlp) + VOCABULARY_SIZE * width
    cache = 2 * depth * width * (patches + TOKENS / 2)
    step = max(4 * weights / batch_size / bandwidth, 2 * weights / flops) + 4 * cache / bandwidth
    return prefill_flops / flops, TOKENS * step


def compare_with_reference(root, name, count, reference_count):
    """The reference generates the first `reference_count` captions. Its time for all `count` is estimated."""
    directory, images = write_model(root, name), list(generate_images(count))
    captioner, label = load_captioner(directory, CPU), f"{name}, batch of {count}, per image"
    hardware_limits = measure_hardware_limits()
    prefill_seconds, decode_seconds, tokens = min(time_phases(captioner, images) for _ in range(3 if count == 1 else 2))
    min_seconds = compute_min_seconds(
        SIZES[name],
        min(count, captioner.compute_batch_size(TOKENS)),
        *map(max, hardware_limits, measure_hardware_limits()),
    )
    del captioner
    seconds_per_image = (prefill_seconds + decode_seconds) / count
    print(f"{name}: {len({token for row in tokens for token in row})} distinct tokens in {count * TOKENS}")
    harness.print_comparison(f"{label}: prefill, against the limit", prefill_seconds / count, min_seconds[0], "s")
    harness.print_comparison(f"{label}: decoding, against the limit", decode_seconds / count, min_seconds[1], "s")

    encode, decoder = build_reference_model(directory, harness.load_reference("openvision2_decoder"))
    if reference_count < count:
        baseline, expected = estimate_reference_seconds(encode, decoder, images, tokens)
        assert tokens == expected, "the tokens differ from the reference's"
        harness.print_comparison(f"{label}: reference estimated", seconds_per_image, baseline / count, "s")
    if reference_count:
        baseline, expected = harness.measure_min_seconds(
            lambda: decoder.generate(encode(images[:reference_count]), TOKENS)
        )
        assert tokens[:reference_count] == expected[:, 1:].tolist(), "the tokens differ from the reference's"
        harness.print_comparison(
            f"{label}: reference on {reference_count}", seconds_per_image, baseline / reference_count, "s"
        )


def time_phases(captioner, images):
    """Returns the seconds outside and inside the decode loop, from uint8 images to text, and the token ids."""
    generate, durations, tokens = captioner.decoder.generate, [], []

    def time_generation(*args):
        seconds, sequences = harness.measure_min_seconds(lambda: generate(*args))
        durations.append(seconds)
        tokens.extend(sequences)
        return sequences

    captioner.decoder.generate = time_generation
    total, _ = harness.measure_min_seconds(lambda: list(captioner.caption(images, TOKENS)))
    del captioner.decoder.generate
    return total - sum(durations), sum(durations), tokens


@torch.inference_mode()
def estimate_reference_seconds(encode, decoder, images, tokens):
    """Returns an estimate from the reference's first and last steps, and its greedy token at every position."""
    encode_seconds, patches = harness.measure_min_seconds(lambda: encode(images))
    text = torch.tensor([[1, *row[:-1]] for row in tokens])
    last, logits = harness.measure_min_seconds(lambda: decoder(patches, text))
    first, _ = harness.measure_min_seconds(lambda: decoder(patches, text[:, :1]))
    return encode_seconds + TOKENS * (first + last) / 2, logits.argmax(2).tolist()


def measure_working_memory(directory, count):
    captioner = load_captioner(directory, CPU)
    return harness.measure_peak_memory(lambda: sum(1 for _ in captioner.caption(generate_images(count), TOKENS)))[0]


def compare_working_memory(root, layers):
    directory = write_model(root, "L/14-224", layers)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        many, few = (pool.apply(measure_working_memory, (directory, count)) / 1e6 for count in (500, 50))
    harness.print_comparison(
        f"L/14-224, {layers or 'all'} layers: working memory, 500 images against 50", many, few, "MB"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["one", "batch", "huge", "memory"])
    parser.add_argument("--models", type=Path, help="keeps the random weights between runs (6 GB)")
    parser.add_argument("--layers", type=int, help="a shallower model for the memory case")
    parser.add_argument("--reference-batch", type=int, default=16, help="fewer, to shorten the batch case")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        root = args.models or Path(temporary_directory)
        cases = {
            "one": lambda: compare_with_reference(root, "L/14-224", 1, reference_count=1),
            "batch": lambda: compare_with_reference(root, "L/14-224", 16, min(16, args.reference_batch)),
            "huge": lambda: compare_with_reference(root, "H/14-448", 1, reference_count=0),
            "memory": lambda: compare_working_memory(root, args.layers),
        }
        for case in args.cases:
            cases[case]()


if __name__ == "__main__":
    main()
