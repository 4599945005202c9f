"""``python -m haa_plugin``, which is also how ``torchrun`` starts it."""

from haa_plugin.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
