"""Usage: conda_install.py PREFIX PACKAGE...  Installs conda-forge packages where micromamba is absent."""

import asyncio
import os
import sys
from pathlib import Path

from rattler import VirtualPackage, install, solve


async def main(prefix: Path, packages: list[str]) -> None:
    records = await solve(["conda-forge"], packages, virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1]), sys.argv[2:]))
    # The library's native threads can crash the interpreter as it shuts down.
    os._exit(0)
