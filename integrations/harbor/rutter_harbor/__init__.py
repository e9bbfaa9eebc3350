"""Lets Harbor run Rutter: `harbor run --agent rutter_harbor:Rutter`."""

from rutter_harbor.agent import Rutter

__all__ = ["Rutter"]
