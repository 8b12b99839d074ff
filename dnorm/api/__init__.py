"""The public functions and the public model: a thin front on the layers below."""
