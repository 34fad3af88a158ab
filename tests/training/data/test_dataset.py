from PIL import Image

from support.datasets import summarize_examples, touch_files, write_files


def test_subdirectories_are_groups(tmp_path):
    touch_files(
        tmp_path,
        "a.mp4",
        "b.MOV",
        "模型 é/c.mp4",
        "模型 é/d.v2.mkv",
        "模型 é/._c.mp4",
        "run/.viper-run",
        "run/sample.mp4",
    )
    (tmp_path / "a.txt").write_bytes("\ufeffA café,\r\nat night.\r\n".encode())
    (tmp_path / "模型 é" / "d.v2.TXT").write_text("Drops")
    assert summarize_examples(tmp_path) == [
        ("a.mp4", "A café, at night.", []),
        ("b.MOV", "", []),
        ("c.mp4", "", ["d.v2.mkv"]),
        ("d.v2.mkv", "Drops", ["c.mp4"]),
    ]


def test_static_images_are_excluded_and_animated_images_are_included(tmp_path):
    first, second = (Image.new("RGB", (16, 16), color) for color in ("red", "blue"))
    for name in ("a.webp", "a.gif"):
        first.save(tmp_path / name)
    first.save(tmp_path / "moving.gif", save_all=True, append_images=[second])
    touch_files(tmp_path, "a.mp4", "broken.gif")
    assert [name for name, *_ in summarize_examples(tmp_path)] == ["a.mp4", "broken.gif", "moving.gif"]


def test_group_and_reference_columns_pair_the_clips(tmp_path):
    touch_files(tmp_path, "a.mp4", "b.mp4", "c.mp4", "d.mp4")
    (tmp_path / "metadata.csv").write_text("video,prompt,group,ref\na.mp4,,Clay,\nb.mp4,,clay,d.mp4\nc.mp4,,,a.mp4")
    assert [references for *_, references in summarize_examples(tmp_path)] == [["b.mp4"], ["a.mp4", "d.mp4"], ["a.mp4"]]


def test_table_without_pairing_columns_groups_by_directory(tmp_path):
    write_files(tmp_path, {"clay/a.mp4": "", "clay/b.mp4": "", "clay/metadata.csv": "file_name,text\na.mp4,Mine"})
    assert summarize_examples(tmp_path) == [("a.mp4", "Mine", ["b.mp4"]), ("b.mp4", "", ["a.mp4"])]
