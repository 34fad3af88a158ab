"""The motion route: measures the dynamics of a clip's objects, and simulates them in the scene of an image.

Positions are (x, y) arrays with y pointing down. A pixel's centre is at its index plus 0.5.
"""
