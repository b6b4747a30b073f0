"""Changing a cluster's token while it runs.

During a rotation the bundles hold two tokens, as "NEW,OLD", and nodes accept either.
"""

from pathlib import Path

from msgspec.structs import replace

from deploy.doctor import nodes_without_token
from deploy.hosts import bundles
from dfs.protocol.errors import InvalidArgument, Unavailable


def begin_rotation(folder: Path) -> None:
    """Add a new token to the bundles, unless a rotation is already under way."""
    bundle = bundles.read(folder / bundles.JOIN_FILE)
    newest, _, old = bundle.token.partition(",")
    token = bundle.token if old else f"{bundles.new_token()},{newest}"
    bundles.write(folder, replace(bundle, token=token))


def finish_rotation(folder: Path, *, force: bool) -> None:
    """Drop the old token from the bundles. Without `force`, every node must have the new one."""
    bundle = bundles.read(folder / bundles.JOIN_FILE)
    newest, _, old = bundle.token.partition(",")
    if not old:
        raise InvalidArgument(f"there is no old token; begin with `dfs hosts rotate {folder}`")
    if not force and (behind := nodes_without_token(bundle.target(), newest)):
        raise Unavailable(
            f"{', '.join(behind)}: no sign of the new token; "
            "run `dfs hosts join` there, or finish with --force"
        )
    bundles.write(folder, replace(bundle, token=newest))
