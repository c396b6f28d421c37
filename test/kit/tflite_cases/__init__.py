"""Uses of every TFLite operator. Each case adds a few to a net, for one element type."""

from kit.tflite_cases import convolutional, elementwise, movement, stateful
from kit.tflite_cases.table import CASES, net_of, window

__all__ = ["CASES", "convolutional", "elementwise", "movement", "net_of", "stateful", "window"]
