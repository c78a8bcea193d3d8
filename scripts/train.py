"""`labelemb train` as a script: accelerate launch scripts/train.py DATA --out DIR [options]"""

import sys

from hf_labelemb.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
