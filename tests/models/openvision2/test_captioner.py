"""The captioner's agreement with the authors' decoder, and its batching."""

import shutil
import weakref

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torchvision import transforms

from comfyui_viper.models.errors import ViperError
from comfyui_viper.models.openvision2 import load_captioner, onednn
from comfyui_viper.models.openvision2.vision import resize_and_crop_square
from support import openvision2 as support
from support.openvision2 import EOS, make_random_image, write_openvision2
from support.pack import DATA_DIRECTORY, REFERENCE_DIRECTORY

CPU = torch.device("cpu")
IMAGES = [make_random_image(seed) for seed in range(8)]


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    return write_openvision2(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="module")
def captioner(model_directory):
    return load_captioner(model_directory, CPU)


@pytest.fixture(scope="module", params=support.CASES)
def case(request, tmp_path_factory):
    model_directory, images = support.make_case(tmp_path_factory.mktemp(request.param), request.param)
    with np.load(DATA_DIRECTORY / "openvision2.npz") as stored:
        yield (
            model_directory,
            images,
            *(torch.tensor(stored[f"{request.param} {part}"]) for part in ("tokens", "logits")),
        )
    shutil.rmtree(model_directory)


def trace_generation(captioner, images, max_tokens):
    """Returns the token ids, and each step's logits for the active sequences."""
    step, steps = captioner.decoder.decode_step, []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(captioner.decoder, "decode_step", lambda *args: steps.append(step(*args)) or steps[-1])
        return list(captioner.generate_token_ids(images, max_tokens)), steps


def assert_matches_reference(captioner, images, tokens, logits, columns):
    rows, steps = trace_generation(captioner, images, support.CASE_TOKENS)
    assert rows == [row[row > EOS].tolist() for row in tokens]
    assert len(steps) == (tokens > 0).sum(1).max()
    for index, actual in enumerate(steps):
        expected = logits[tokens[:, index] > 0, index]
        assert len(actual) == len(expected)
        # Active sequences are reordered when one ends, so each is compared with its nearest match.
        errors = (actual[None, :, columns] - expected[:, None]).abs().amax(2)
        assert errors.amin(1).max() < 1e-4


@pytest.mark.parametrize("kernels", ["onednn", "pytorch"])
@pytest.mark.slow
def test_ragged_batch_and_single_image_match_the_reference(case, kernels, monkeypatch):
    model_directory, images, tokens, logits = case
    assert len((tokens > 0).sum(1).unique()) >= 3
    assert len(tokens.unique()) >= 20
    monkeypatch.setattr(onednn, "IS_AVAILABLE", onednn.IS_AVAILABLE and kernels == "onednn")
    captioner = load_captioner(model_directory, CPU)
    for rows in (slice(None), slice(0, 1), slice(1, 2)):
        assert_matches_reference(captioner, images[rows], tokens[rows], logits[rows], support.STORED_LOGITS)


@pytest.mark.skipif(not (REFERENCE_DIRECTORY / "openvision2_decoder.py").is_file(), reason="VIPER_REFERENCE is not set")
@pytest.mark.slow
def test_every_logit_matches_the_reference_itself(case):
    model_directory, images, *_ = case
    assert_matches_reference(
        load_captioner(model_directory, CPU), images, *support.run_reference(model_directory, images), slice(None)
    )


@pytest.mark.parametrize(
    ("shape", "resized_shape", "top", "left"),
    [
        ((224, 224), (224, 224), 0, 0),
        ((480, 640), (224, 299), 0, 37),
        ((480, 832), (224, 388), 0, 82),
        ((833, 481), (388, 224), 82, 0),
        ((225, 224), (225, 224), 0, 0),
        ((227, 224), (227, 224), 1, 0),
        ((17, 90), (224, 1186), 0, 481),
        ((1, 1), (224, 224), 0, 0),
    ],
)
def test_images_are_resized_and_cropped_as_by_the_authors_script(shape, resized_shape, top, left):
    image = torch.randint(256, (*shape, 3), dtype=torch.uint8)
    resized = transforms.Resize(resized_shape)(transforms.ToPILImage()(image.numpy()))
    assert np.array_equal(resize_and_crop_square(image, 224), np.asarray(resized)[top : top + 224, left : left + 224])


def test_extreme_aspect_ratio_is_center_cropped():
    strip = torch.zeros(1, 2_000_000, 3, dtype=torch.uint8)
    strip[:, 999_990:1_000_010] = 200
    assert resize_and_crop_square(strip, 448).unique().tolist() == [200]


def test_captions_keep_their_order_across_batches(captioner, monkeypatch):
    individual = [next(captioner.caption([item])) for item in IMAGES]
    assert len(set(individual)) == len(IMAGES)
    monkeypatch.setattr(captioner, "compute_batch_size", lambda max_tokens: 3)
    assert list(captioner.caption(iter(IMAGES))) == individual
    assert list(captioner.caption([])) == []


def test_sequences_leave_the_batch_at_eos_or_max_tokens(captioner):
    rows, steps = trace_generation(captioner, IMAGES, 128)
    lengths = [len(row) for row in rows]
    assert max(lengths) == 128
    assert any(64 < length < 128 for length in lengths)
    assert sum(map(len, steps)) == sum(min(length + 1, 128) for length in lengths)
    assert list(captioner.generate_token_ids(IMAGES, 5)) == [row[:5] for row in rows]


def test_peak_memory_is_independent_of_the_image_count(captioner, monkeypatch):
    allocate_kv_cache = captioner.decoder.allocate_kv_cache

    def measure_peak_usage(count):
        live_tensors, sizes, consumed = weakref.WeakValueDictionary(), [], []

        def track_tensor(tensor):
            live_tensors[id(tensor)] = tensor
            sizes.append(sum(item.nbytes for item in live_tensors.values()))
            return tensor

        monkeypatch.setattr(
            captioner.decoder, "allocate_kv_cache", lambda *args: track_tensor(allocate_kv_cache(*args))
        )
        images = (consumed.append(None) or track_tensor(IMAGES[0].clone()) for _ in range(count))
        prefetch_counts = [len(consumed) - index for index, _ in enumerate(captioner.caption(images, 2))]
        assert len(prefetch_counts) == count
        return max(sizes), max(prefetch_counts)

    assert measure_peak_usage(500) == measure_peak_usage(50)


def test_progress_increases_monotonically_to_its_total(captioner, monkeypatch):
    monkeypatch.setattr(captioner, "compute_batch_size", lambda max_tokens: 3)
    reports = []
    list(captioner.caption(iter(IMAGES), 8, lambda *report: reports.append(report[1:]), count=len(IMAGES)))
    assert reports == sorted(reports)
    assert reports[0] == (0, 800)
    assert reports[-1] == (800, 800)


@pytest.mark.parametrize("cancel_at_call", [2, 12], ids=["prefill", "decode"])
def test_cancellation_is_immediate_and_leaves_no_state(captioner, cancel_at_call):
    expected, reports = list(captioner.caption(IMAGES[:2])), []

    def cancel(*report):
        reports.append(report)
        if len(reports) == cancel_at_call:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(captioner.caption(IMAGES[:2], progress=cancel))
    assert list(captioner.caption(IMAGES[:2])) == expected
    assert len(reports) == cancel_at_call
    assert not torch.is_inference_mode_enabled()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_all_tensors_move_to_the_device_without_float64(model_directory, dtype):
    meta, dtypes = torch.device("meta"), set()

    class DtypeRecorder(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            result = operation(*args, **(kwargs or {}))
            dtypes.add(getattr(result, "dtype", None))
            return result

    captioner = load_captioner(model_directory).prepare_for_device(meta, dtype).to(meta)
    with DtypeRecorder(), torch.inference_mode():
        cache = captioner.prefill(
            torch.stack([resize_and_crop_square(item, 56) for item in IMAGES]), 4, lambda done: None
        )
        logits = captioner.decoder.decode_step(
            torch.ones(8, dtype=torch.long, device=meta), cache, captioner.num_patches
        )
    assert (logits.shape, logits.dtype, logits.device) == ((8, support.VOCABULARY_SIZE), dtype, meta)
    assert torch.float64 not in dtypes


@pytest.mark.parametrize(
    ("image", "max_tokens", "message"),
    [
        (IMAGES[0], 0, "between 1 and 128"),
        (IMAGES[0], 129, "between 1 and 128"),
        (IMAGES[0] / 255, 8, "must be uint8"),
        (IMAGES[0].permute(2, 0, 1), 8, "height, width, 3"),
        (IMAGES[0][:0], 8, "height, width, 3"),
    ],
)
def test_invalid_arguments_are_rejected(captioner, image, max_tokens, message):
    with pytest.raises(ViperError, match=message):
        next(captioner.caption([image], max_tokens))
