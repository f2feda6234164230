"""The `wrender` command."""

import sys
from collections.abc import Sequence

import tyro

from wrender.cli import commands, outputs


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one subcommand, and turn bad input into a line on standard error and an exit status."""
    try:
        tyro.extras.subcommand_cli_from_dict(
            {
                "demo": commands.demo,
                "fit": commands.fit,
                "render": outputs.render,
                "relight": outputs.relight,
                "view": outputs.view,
                "export": outputs.export,
                "eval": commands.evaluate,
                "gradcheck": commands.gradcheck,
            },
            prog="wrender",
            description="Recover geometry, materials and light from posed photos, and relight the object.",
            args=arguments,
            config=(tyro.conf.FlagCreatePairsOff,),
        )
    except (ValueError, OSError, FloatingPointError, ModuleNotFoundError) as error:
        print(f"wrender: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("wrender: interrupted", file=sys.stderr)
        return 130
    return 0
