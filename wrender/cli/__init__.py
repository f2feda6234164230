"""The `wrender` command."""

import argparse
import sys
from collections.abc import Sequence
from functools import partial

import tyro

from wrender.cli import commands, inspection, outputs
from wrender.model.options import PRESETS, FlashCacheOptions


def _preset(arguments: Sequence[str] | None) -> str:
    """It is read ahead of the other options, since it sets their defaults."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--preset", nargs="?")
    return str(parser.parse_known_args(arguments)[0].preset)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one subcommand, and turn bad input into a line on standard error and an exit status."""
    try:
        tyro.extras.subcommand_cli_from_dict(
            {
                "demo": commands.demo,
                "inspect": inspection.inspect,
                "fit": partial(commands.fit, flash_cache=FlashCacheOptions(**PRESETS.get(_preset(arguments), {}))),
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
