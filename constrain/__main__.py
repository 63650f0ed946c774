"""The entry point of the `constrain` command, and of `python -m constrain`."""

import signal


def main() -> None:
    """While libraries load, and while Python shuts down, nothing can catch an interrupt. There Ctrl-C just kills."""
    handler = signal.getsignal(signal.SIGINT)
    outside = signal.SIG_DFL if handler is signal.default_int_handler else handler
    signal.signal(signal.SIGINT, outside)
    from constrain import cli

    try:
        signal.signal(signal.SIGINT, handler)
        cli.main()
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    finally:
        signal.signal(signal.SIGINT, outside)


if __name__ == "__main__":
    main()
