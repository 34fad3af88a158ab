import pytest

from comfyui_viper.models.errors import ViperError
from support.datasets import summarize_examples, write_files


@pytest.mark.parametrize(
    ("clip", "name", "text"),
    [
        ("a.mp4", "metadata.jsonl", '{"file_name": "a.mp4", "text": "Mine"}\r\n\r\n'),
        ("v/a.mp4", "metadata.jsonl", '{"video_path": "v/a.mp4", "caption": "Mine", "size": [1, 2]}'),
        ("a.mp4", "metadata.json", '[\n{"video": "a.mp4", "prompt": "Mine", "reference": NaN}\n]\n'),
        ("a.mp4", "Metadata.TSV", "File Name\tCaption\na.mp4\tMine"),
        ("train/a.mp4", "train/metadata.csv", "file_name,text\na.mp4,Mine"),
        ("train/dog/a.mp4", "train/metadata.csv", "file_name,text\ndog/a.mp4,Mine"),
        ("a.mp4", "../metadata.csv", "video,prompt\nclips/a.mp4,Mine"),
        ("a.mp4", "a.caption", "Mine"),
        ("a.mp4", "a.mp4.txt", "Mine"),
        ("a.mp4", "captions/a.txt", "Mine"),
        ("a.mp4", "../captions/a.txt", "Mine"),
        ("videos/rubber/a.mp4", "Captions/rubber/a.txt", "Mine"),
        ("IMG_1.MOV", "img_1.txt", "Mine"),
        ("caf\u00e9.mp4", "cafe\u0301.txt", "Mine"),
    ],
)
def test_prompts_are_found_in_the_layouts_of_other_tools(tmp_path, clip, name, text):
    write_files(tmp_path / "clips", {clip: "", name: text})
    assert [prompt for _, prompt, _ in summarize_examples(tmp_path / "clips")] == ["Mine"]


def test_empty_prompt_cell_falls_back_to_the_lookup(tmp_path):
    write_files(tmp_path, {"A.mp4": "", "captions/a.caption": "Mine", "metadata.csv": "video,prompt\nA.mp4,"})
    assert summarize_examples(tmp_path) == [("A.mp4", "Mine", [])]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("metadata.parquet", "PAR1\0"),
        ("clips.xlsx", "PK\0"),
        ("prompts.txt", "Mine"),
        ("notes.txt", "ball.mp4 Mine"),
        ("train.jsonl", '{"video_path": "/elsewhere/ball.mp4", "caption": "Mine"}'),
        ("list.csv", "ball,Mine"),
        ("metadata.json", '{"ball": {"caption": "Mine"}}'),
        ("ball.json", '{"caption": "Mine"}'),
        ("../captions/ball.json", '{"caption": "Mine"}'),
        ("ball_caption.txt", "Mine"),
        ("../metadata.csv", "video,prompt\nD:\\clips\\ball.mp4,Mine"),
    ],
)
def test_unparsed_file_that_may_hold_prompts_is_reported(tmp_path, name, text):
    write_files(tmp_path / "clips", {"ball.mp4": "", name: text})
    with pytest.raises(ViperError, match=name.removeprefix("../") + " may hold prompts"):
        summarize_examples(tmp_path / "clips")
    (tmp_path / "clips" / "ball.txt").write_text("Read")
    assert summarize_examples(tmp_path / "clips") == [("ball.mp4", "Read", [])]


def test_unrelated_documents_do_not_block_captioning(tmp_path):
    other_files = {"README.md": "ball.mp4", "notes.txt": "A ball", "metadata.json": '{"fps": 24}', "gone.txt": "A cup"}
    write_files(
        tmp_path / "clips", other_files | {"ball.mp4": "", "ball_2.mp4": "", "ball_2.txt": "Two", "../prompts.txt": "A"}
    )
    assert summarize_examples(tmp_path / "clips") == [("ball.mp4", "", []), ("ball_2.mp4", "Two", [])]


def test_text_file_that_matches_clips_in_two_directories_is_rejected(tmp_path):
    write_files(tmp_path, {"clay/0.mp4": "", "rubber/0.mp4": "", "captions/0.txt": "Whose?"})
    with pytest.raises(ViperError, match=r"0.txt fits both"):
        summarize_examples(tmp_path)
