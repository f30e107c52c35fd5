"""The `kerf` command: this process becomes the program that is installed beside the library."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.execv(Path(__file__).with_name("kerf"), ["kerf", *sys.argv[1:]])


if __name__ == "__main__":
    main()
