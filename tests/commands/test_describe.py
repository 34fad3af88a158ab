from comfyui_viper.cli import main


def test_output_is_deterministic_and_frame_count_is_validated(encode_args, capsys):
    for _ in range(2):
        assert main(["describe", *encode_args[1:4], "--max-tokens", "10", "--frames", "4"]) == 0
    first, second = capsys.readouterr().out.splitlines()
    assert first == second
    assert main(["describe", *encode_args[1:4], "--frames", "1000"]) == 1
    assert "between 2 and 256" in capsys.readouterr().err
