"""A model that works without seqtune: a Transformers folder, or an ONNX graph."""
