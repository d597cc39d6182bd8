from tests.support.scenarios_command.fixtures import _keep_our_signal_handler

__all__ = ["_keep_our_signal_handler"]
