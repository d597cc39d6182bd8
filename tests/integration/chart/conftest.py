from tests.support.chart.fixtures import helm, notes, render

__all__ = ["helm", "notes", "render"]
