"""Figure specs, the style, and the artists that figures share.

The workflow imports every figure's module on each start, to read its spec. So matplotlib is
imported inside the functions that need it, except in `writing`, which only a figure job imports.
"""
