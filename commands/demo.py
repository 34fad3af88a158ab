"""Run every method on the miniature model, on a CPU, and measure the physics of the generated videos."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from ..demo import WEIGHTS_DIRECTORY
from ..models.errors import check_range
from .extras import training_session
from .options import add_device_argument

if TYPE_CHECKING:
    from ..demo.gif import Scores

PRINTED_COUNT = 4


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("viper-demo"), metavar="DIR", help="default: viper-demo")
    parser.add_argument("--references", type=int, default=24, metavar="N", help="the number of clips (default: 24)")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="selects the references and the images")
    parser.add_argument("--adapter", type=Path, help="a miniature adapter of your own")
    parser.add_argument("--lora", type=Path, help="the LoRA that was trained with it")
    parser.add_argument("--remake", action="store_true", help="first retrain the DiT and the adapters, in DIR/remake")
    add_device_argument(parser)


def run(args: argparse.Namespace) -> int:
    check_range("--references", args.references, 1, 2000)
    check_range("--seed", args.seed, 0, 1 << 30)
    with training_session() as progress:
        from ..demo.pipeline import DemoConfig, run_demo
        from ..models.devices import select_device

        device, weights_directory = select_device(args.device), WEIGHTS_DIRECTORY
        if args.remake:
            from ..demo.retrain import retrain_weights

            weights_directory = retrain_weights(args.out / "remake", args.device, progress)
        config = DemoConfig(
            output_directory=args.out,
            reference_count=args.references,
            seed=args.seed,
            dit_path=weights_directory / "dit.safetensors",
            adapter_path=args.adapter or weights_directory / "adapter-transfer.safetensors",
            lora_path=args.lora,
        )
        scores_by_method = run_demo(config, device, progress)
    _print_values(scores_by_method)
    _print_correlations(scores_by_method)
    print(f"Wrote {args.out / 'demo.gif'} and {args.out / 'result.json'}.")
    print("This is a miniature, and no evidence about full-size Wan.")
    return 0


def _print_values(scores_by_method: "dict[str, Scores]") -> None:
    """Prints a table of the first references' true values, and those measured in each method's videos."""
    print(f"{'':12}{'reference':>10}" + "".join(f"{'by ' + method:>12}" for method in scores_by_method))
    for name, values in scores_by_method["tokens"].items():
        for index, expected in enumerate(values["true"][:PRINTED_COUNT]):
            generated = "".join(f"{scores[name]['generated'][index]:12.2f}" for scores in scores_by_method.values())
            print(f"{'' if index else name:12}{expected:10.2f}{generated}")


def _print_correlations(scores_by_method: "dict[str, Scores]") -> None:
    for method, scores in scores_by_method.items():
        for name, values in scores.items():
            if values["correlation"] is not None:
                print(
                    f"By {method}, over {len(values['true'])} unseen references, {name} correlates at "
                    f"{values['correlation']:.2f} ({values['shuffled_correlation']:.2f} with the references shuffled)."
                )
