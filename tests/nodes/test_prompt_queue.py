"""Whether a real server keeps the MLLM in RAM, which depends on reading its running jobs."""

from support.graphs import build_describe_graph, build_encode_graph, build_i2v_graph, generate_latent, write_test_files
from support.server import create_node, start_server


def unload_models(server):
    server.request("/free", {"unload_models": True})
    for _ in range(2):  # ComfyUI unloads between jobs, so before the second at the latest
        server.run({"out": create_node("PreviewAny", source="")})


def count_mllm_uses(server, prompt):
    graph = build_describe_graph(prompt=prompt) | {
        "count": create_node("CountUses", encoder=("loader", 0), text=prompt),
        "show": create_node("PreviewAny", source=("count", 0)),
    }
    return int(server.run(graph)["outputs"]["show"]["text"][0])


def test_without_smart_memory_mllm_stays_in_ram_until_unload_models(tmp_path, tiny_qwen):
    with start_server(tmp_path, "--disable-smart-memory", "--cache-lru", "100") as server:
        write_test_files(tmp_path, tiny_qwen)
        assert count_mllm_uses(server, "a cube") == 1
        generate_latent(server, build_i2v_graph(build_encode_graph()))
        assert count_mllm_uses(server, "an anvil") == 2
        unload_models(server)
        assert count_mllm_uses(server, "a feather") == 1


def test_ram_cache_keeps_mllm_for_changed_loader_and_frees_it_with_last_output(tmp_path, tiny_qwen):
    with start_server(tmp_path, "--cache-ram", "0.001") as server:
        write_test_files(tmp_path, tiny_qwen)
        assert count_mllm_uses(server, "a cube") == 1
        server.run(build_encode_graph())  # another adapter, so the cache evicts the first loader's output
        assert count_mllm_uses(server, "an anvil") == 2
        server.run({"out": create_node("PreviewAny", source="a workflow without the loader")})
        assert count_mllm_uses(server, "a feather") == 1
