from tests.support.agent_process import machine

__all__ = ["machine"]
