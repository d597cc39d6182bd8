"""The entry point of the `gpudra` command."""

from gpudra.runtime import in_bulk


def main() -> None:
    with in_bulk():
        from gpudra import cli
    cli.main()


if __name__ == "__main__":
    main()
