"""`python -m dnorm` is the `dnorm` command."""

from dnorm.cli import main

if __name__ == "__main__":
    main()
