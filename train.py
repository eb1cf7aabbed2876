# Hydra's tab completion serves only a script that holds the text @hydra.main.
from ddtorch.cli.main import main

if __name__ == "__main__":
    main()
