import sys

from hetevidence_gym.experiments.cli import main

if __name__ == "__main__":
    sys.exit(main())
