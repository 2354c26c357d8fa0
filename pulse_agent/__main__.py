"""`python -m pulse_agent` is the `pulse` command."""

from pulse_agent.cli.main import main

if __name__ == "__main__":
    main()
