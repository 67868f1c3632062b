"""The `fgbr` command: finds the subcommand, and turns every outcome into an exit status."""

import atexit
import gc
import logging
import os
import signal
import sys
from importlib import import_module
from typing import Any

import click

from fgbr_cli.cli import console
from fgbr_cli.errors import FgbrError, format_error
from fgbr_cli.storage.atomic import PartialOutputInterrupt
from fgbr_cli.video.urls import redact_message

COMMANDS = (
    *("subtract", "propose", "detect", "convert", "render", "scene", "count", "report"),
    *("events", "search", "batch", "watch", "eval", "label", "train", "adapt"),
)
_TRAINING_COMMANDS = {"label", "train", "adapt"}
_LINEAR_ALGEBRA_COMMANDS = {"eval", *_TRAINING_COMMANDS}
_EXTRA_BY_LIBRARY = {
    "torch": "torch",
    "torchvision": "torch",
    "timm": "torch",
    "transformers": "learn",
    "nncf": "learn",
    "dask": "cluster",
    "distributed": "cluster",
}


class _LazyGroup(click.Group):
    """Imports only the command that runs."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return import_module(f"fgbr_cli.cli.{name}").command if name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List them under their modules' names, with their whole first sentence."""
        commands = ((name, self.get_command(ctx, name)) for name in COMMANDS)
        with formatter.section("Commands"):
            formatter.write_dl([(name, c.get_short_help_str(200)) for name, c in commands if c])

    def invoke(self, ctx: click.Context) -> Any:
        logging.getLogger("fgbr_cli").handlers = [console.LogHandler()]
        if sys.stderr.isatty():
            logging.getLogger("fgbr_cli.jit").setLevel(logging.INFO)
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt as interruption:
            kept = isinstance(interruption, PartialOutputInterrupt) and interruption.saved_path
            console.print_message(
                f"Interrupted. What was done is in {kept}" if kept else "Interrupted."
            )
            ctx.exit(console.EXIT_INTERRUPTED)
        except click.UsageError as error:  # it may quote a misplaced camera URL
            if (message := redact_message(error.format_message())) == error.format_message():
                raise
            raise click.UsageError(message, error.ctx) from None
        except BrokenPipeError:
            # Python flushes stdout at exit, and would complain about the same pipe again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            message = "standard output: the program reading it has closed the pipe"
        except FgbrError as error:
            message = f"{error}{self._format_option_hint(ctx, error.parameter)}"
        except OSError as error:
            message = format_error(error)
        except MemoryError:
            message = "out of memory"
        except ModuleNotFoundError as error:
            library = (error.name or "").partition(".")[0]
            if library not in _EXTRA_BY_LIBRARY:
                raise
            extra = (
                "learn"
                if ctx.invoked_subcommand in _TRAINING_COMMANDS
                else _EXTRA_BY_LIBRARY[library]
            )
            message = f"this needs {library}; install it with: pip install 'fgbr[{extra}]'"
        raise click.ClickException(console.escape_control_characters(message))

    def _format_option_hint(self, ctx: click.Context, parameter: str | None) -> str:
        """Name the running command's option for a library's `parameter`, if it has one."""
        option = f"--{parameter}".replace("_", "-")
        command = self.get_command(ctx, ctx.invoked_subcommand or "")
        has_option = command and any(option in each.opts for each in command.params)
        return f"; see {option}" if has_option else ""


@click.group("fgbr", cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="fgbr")
def group() -> None:
    """Detect, track and count objects in fixed-camera video.

    \b
    Example:
      fgbr detect gate.mp4 -o gate.json
      fgbr render gate.mp4 --detections gate.json -o overlay.mp4

    Exit status: 0 done, 1 error, 2 usage, 3 done but some video could not be read,
    130 interrupted.

    \b
    Tab completion (also zsh_source, fish_source):
      eval "$(_FGBR_COMPLETE=bash_source fgbr)"
    """


def main() -> None:
    # `kill` and `timeout` should clean up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # The stages fill the cores, and idle pools spin. Both libraries read these on import.
    os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if _TRAINING_COMMANDS.isdisjoint(sys.argv):
        # OpenVINO does without its converter, which takes two thirds of the time of importing it.
        sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
    if _LINEAR_ALGEBRA_COMMANDS.isdisjoint(sys.argv):
        # So does numba without SciPy's BLAS, which takes a quarter of the time of starting it.
        sys.modules["scipy.linalg.cython_blas"] = None  # type: ignore[assignment]
    gc.set_threshold(20_000)  # importing makes many objects and no garbage
    atexit.register(gc.freeze)  # collecting the libraries' objects would only delay the exit
    group(prog_name="fgbr")
